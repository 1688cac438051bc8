// Draws what "varve diff" has found.
import { operate } from './api.js';
import { badge, failure, h, show, table, working } from './dom.js';
import { count } from './format.js';

export const ROWS_SHOWN = 50;
const LONGEST_VALUE = 200;
const COLOURS = { added: 'inserted', changed: 'updated', removed: 'deleted' };

const value = (text) =>
  text === null
    ? h('em', {}, 'null')
    : text.length > LONGEST_VALUE
      ? `${text.slice(0, LONGEST_VALUE)}…`
      : text;

function cell({ before, after }, column) {
  const [old, now] = [before?.[column], after?.[column]];
  if (old === undefined && now === undefined) return '';
  if (old === undefined || now === undefined || old === now)
    return value(now === undefined ? old : now);
  return [h('del', {}, value(old)), ' ', h('ins', {}, value(now))];
}

function tableChanges(counts, allRows) {
  const rows = allRows.filter((row) =>
    ['database', 'schema', 'table'].every((key) => row[key] === counts[key]),
  );
  const columns = [...new Set(rows.flatMap((row) => Object.keys(row.after ?? row.before)))];
  const first = (row) => (row.after ?? row.before)[columns[0]] ?? '';
  rows.sort((a, b) => first(a).localeCompare(first(b), undefined, { numeric: true }));
  const left = counts.added + counts.changed + counts.removed - rows.length;
  return h(
    'section',
    { class: 'changes' },
    h(
      'h3',
      {},
      h('span', { class: 'name' }, `${counts.schema}.${counts.table}`),
      Object.entries(COLOURS).map(
        ([change, colour]) =>
          counts[change] > 0 && badge(`${count(counts[change])} ${change}`, colour),
      ),
      h('small', {}, `in ${counts.database}`),
    ),
    rows.length > 0 &&
      table(
        ['', ...columns.map((name) => ` ${name}`)],
        rows.map((row) => [
          badge(row.change, COLOURS[row.change]),
          ...columns.map((name) => cell(row, name)),
        ]),
      ),
    rows.length > 0 && left > 0 && h('small', {}, `and ${count(left)} more`),
  );
}

const schemaChange = ({ change, object, details, database }) =>
  h(
    'li',
    {},
    badge(change, COLOURS[change]),
    h('div', {}, object, h('small', {}, [...details, `in ${database}`].join(', '))),
  );

/** An element that fills itself when the comparison has ended. `same` is for when there is nothing. */
export function changes(tenant, request, signal, same) {
  const place = h('div', {}, working('Starting a server at each moment, and comparing them'));
  operate('POST', `/tenants/${encodeURIComponent(tenant)}/diff`, {
    body: { ...request, rows: ROWS_SHOWN },
    signal,
  }).then(
    ({ result: { schema, tables, rows }, messages }) =>
      show(
        place,
        schema.length > 0 &&
          h(
            'section',
            { class: 'changes' },
            h('h3', {}, 'Definitions'),
            h('ul', { class: 'findings' }, schema.map(schemaChange)),
          ),
        schema.length > 0 &&
          tables.length > 0 &&
          h('section', { class: 'changes' }, h('h3', {}, 'Rows')),
        tables.map((counts) => tableChanges(counts, rows)),
        schema.length + tables.length === 0 && same,
        messages.map((text) => h('p', {}, text)),
      ),
    (error) => show(place, failure(error)),
  );
  return place;
}
