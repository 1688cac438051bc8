// How two branches or moments differ.
import { branchPath, getAll, withoutBlanks } from './api.js';
import { changes, ROWS_SHOWN } from './changes.js';
import { card, copyable, empty, field, h, input } from './dom.js';
import { command } from './format.js';
import { go, link } from './route.js';

export async function diff({ session, tenant, params: { from, to, table }, signal }) {
  const branches = await getAll(branchPath(tenant), 'branch', signal);
  const main = session.branch ?? 'main';
  const submit = (event) => {
    event.preventDefault();
    const values = [...new FormData(event.target)].map(([name, value]) => [name, value.trim()]);
    go('diff', { tenant, ...Object.fromEntries(values) });
  };
  const side = (name, value, placeholder) =>
    input(name, value, { list: 'branches', required: true, placeholder });
  const child = branches.find((each) => each.parent);
  return [
    h('div', { class: 'title' }, h('h1', {}, 'Diff')),
    card(
      null,
      h(
        'form',
        { class: 'filters', onsubmit: submit },
        field('From', side('from', from, `${main}@10 minutes ago`)),
        field('To', side('to', to, main)),
        field('Table', input('table', table, { placeholder: 'All tables' })),
        h('button', { class: 'primary' }, 'Compare'),
        h(
          'datalist',
          { id: 'branches' },
          branches.map((each) => h('option', { value: each.branch })),
        ),
      ),
    ),
    card(
      null,
      from && to
        ? [
            changes(
              tenant,
              withoutBlanks({ from, to, table }),
              signal,
              empty('They are the same', 'No definition and no row differs.'),
            ),
            copyable(
              command(
                'diff',
                `${tenant}/${from}`,
                `${tenant}/${to}`,
                table && ['--table', table],
                '--rows',
                ROWS_SHOWN,
              ),
            ),
          ]
        : empty(
            'Compare any two moments',
            `Each side is a branch, or a branch at a point, such as ${main}@1 hour ago or ${main}@xid:812.`,
            child &&
              h(
                'a',
                {
                  class: 'button',
                  href: link('diff', { tenant, from: child.parent, to: child.branch }),
                },
                `Compare ${child.branch} with ${child.parent}`,
              ),
          ),
    ),
  ];
}
