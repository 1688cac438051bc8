// A branch's writes over time, and the transactions behind them.
import { branchPath, get, getAll, pause } from './api.js';
import { barChart, KINDS } from './charts.js';
import {
  badge,
  button,
  card,
  copyable,
  empty,
  failure,
  field,
  h,
  input,
  select,
  show,
  working,
} from './dom.js';
import { command, count, moment } from './format.js';
import { go, link, redraw, remember } from './route.js';
import { transaction } from './transaction.js';

const PAGE_SIZE = 30;
const REST_MS = 50;
const RANGES = [
  ['15 minutes ago', '15 min'],
  ['1 hour ago', '1 h'],
  ['1 day ago', '24 h'],
  ['', 'All'],
];
const KIND_CHOICES = [
  ['', 'Any'],
  ['insert', 'Inserts'],
  ['update', 'Updates'],
  ['delete,truncate', 'Deletes'],
  ['ddl', 'DDL'],
];

function summary({ tables, ddl }) {
  const written = tables.filter((each) => each.truncated || KINDS.some((kind) => each[kind] > 0));
  const describe = (each) =>
    h(
      'div',
      {},
      h('span', { class: 'name' }, `${each.schema}.${each.table}`),
      KINDS.map((kind) => each[kind] > 0 && badge(`${count(each[kind])} ${kind}`, kind)),
      each.truncated && badge('truncated', 'deleted'),
    );
  const all = [
    ...written.map(describe),
    ...ddl.map((deed) => h('div', {}, badge('DDL', 'ddl'), h('span', {}, deed))),
  ];
  return [all.slice(0, 4), all.length > 4 && h('small', {}, `and ${count(all.length - 4)} more`)];
}

function commitList(path, { params, signal }, onChoose) {
  const { since, until, table, kind, min_rows } = params;
  const [list, foot] = [h('div', { class: 'commits' }), h('div')];
  function choose(commit, row) {
    list.querySelector('[aria-current]')?.removeAttribute('aria-current');
    row.setAttribute('aria-current', 'true');
    onChoose(commit);
  }
  const row = (commit) =>
    h(
      'button',
      {
        class: 'commit',
        'aria-current': commit.lsn === params.commit && 'true',
        onclick: (event) => choose(commit, event.currentTarget),
      },
      h('div', { class: 'when' }, moment(commit.time), h('small', {}, `xid ${commit.xid}`)),
      h('div', { class: 'what' }, summary(commit)),
    );
  async function more(after) {
    show(foot, working('Reading the log'));
    try {
      const page = await get(
        `${path}/log`,
        { since, until, table, kind, min_rows, after, order: 'newest', limit: PAGE_SIZE },
        signal,
      );
      list.append(...page.map(row));
      show(
        foot,
        page.length === PAGE_SIZE && button('Show older', () => more(page.at(-1).lsn)),
        list.childElementCount === 0 &&
          empty(
            'No transactions here',
            'Widen the range or clear the filters. On a new branch, write something first.',
          ),
      );
    } catch (error) {
      show(foot, failure(error));
    }
  }
  more();
  return h('div', {}, h('div', { class: 'commits-frame' }, list, foot));
}

export async function history(context) {
  const { session, tenant, params, signal } = context;
  const branch = params.branch ?? session.branch ?? 'main';
  const path = branchPath(tenant, branch);
  const { since, until, table, kind, min_rows } = params;
  const state = { tenant, branch, since, until, table, kind, min_rows };
  const change = (changes) => go('history', { ...state, ...changes });
  const fetchChart = () =>
    get(`${path}/chart`, { since, until, table, bars: innerWidth < 700 ? 48 : 120 }, signal);
  const [branches, first] = await Promise.all([
    getAll(branchPath(tenant), 'branch', signal),
    fetchChart(),
  ]);

  const [chart, tables, panel] = [h('div'), h('span'), h('aside')];
  const zoom = (from, to) => {
    const start = Math.max(from, Date.parse(first.window_start) + 1);
    change({
      since: new Date(start).toISOString(),
      until: new Date(Math.max(start, to - 1)).toISOString(),
    });
  };
  function draw(found) {
    const isReading = found.progress < 1;
    show(
      chart,
      barChart(found, zoom),
      isReading && working('Reading older history', found.progress),
    );
    const chooser = select(
      'table',
      [['', 'All tables'], ...new Set([...found.tables, table].filter(Boolean))],
      table,
      (name) => change({ table: name }),
    );
    if (chooser.length !== tables.firstChild?.length)
      show(tables, Object.assign(chooser, { id: 'table' }));
    if (isReading)
      pause(REST_MS)
        .then(fetchChart)
        .then(draw, (error) => chart.append(failure(error)));
  }
  draw(first);

  let viewing;
  function open(commit) {
    viewing?.abort();
    viewing = new AbortController();
    remember({ ...state, commit: commit.lsn });
    show(panel, transaction(tenant, branch, commit, AbortSignal.any([signal, viewing.signal])));
    panel.scrollIntoView({ block: 'nearest' });
  }
  show(
    panel,
    card(
      null,
      empty(
        'Pick a transaction',
        'See its rows before and after, branch from just before it, or undo it.',
      ),
    ),
  );
  if (params.commit) {
    get(`${path}/log`, { until: params.commit, order: 'newest', all: true, limit: 1 }, signal).then(
      ([commit]) => commit && open(commit),
      (error) => show(panel, failure(error)),
    );
  }

  const range = ([start, text]) =>
    h(
      'a',
      {
        class: 'button',
        href: link('history', { ...state, since: start, until: '' }),
        'aria-current': (since ?? '') === start && !until && 'true',
      },
      text,
    );
  const leastRows = input('min_rows', min_rows, {
    id: 'min_rows',
    type: 'number',
    min: 0,
    placeholder: '0',
    onchange: ({ target }) => change({ min_rows: target.value }),
  });
  const option = (name, value) => value && [name, value];
  return [
    h(
      'div',
      { class: 'title' },
      h('h1', {}, 'History'),
      h('div', { class: 'segments' }, RANGES.map(range)),
      button('Refresh', redraw),
    ),
    card(
      null,
      h(
        'div',
        { class: 'filters' },
        field(
          'Branch',
          select(
            'branch',
            branches.map((each) => each.branch),
            branch,
            (name) => go('history', { tenant, branch: name }),
          ),
        ),
        field('Table', tables),
        h('small', {}, 'Click a bar, or drag across several, to zoom in.'),
      ),
      chart,
    ),
    h(
      'div',
      { class: 'with-panel wide' },
      card(
        'Transactions',
        h(
          'div',
          { class: 'filters' },
          field(
            'Kind',
            Object.assign(
              select('kind', KIND_CHOICES, kind, (name) => change({ kind: name })),
              { id: 'kind' },
            ),
          ),
          field('At least so many rows', leastRows),
        ),
        commitList(path, context, open),
        copyable(
          command(
            'log',
            `${tenant}/${branch}`,
            option('--since', since),
            option('--until', until),
            option('--table', table),
            option('--kind', kind),
            option('--min-rows', min_rows),
          ),
        ),
      ),
      panel,
    ),
  ];
}
