// A tenant's branches as a tree along time, and what can be done to each.
import { branchPath, call, get, getAll, operate } from './api.js';
import { percent, timeAxis } from './charts.js';
import { ask, askNewBranch, tell } from './dialogs.js';
import {
  badge,
  button,
  card,
  copyable,
  empty,
  facts,
  failure,
  h,
  input,
  show,
  svg,
} from './dom.js';
import { command, moment, size } from './format.js';
import { go, link, redraw, remember } from './route.js';

const ROW_HEIGHT = 36; // As in style.css.

/** Each comes below its parent, and the newest first, so that no lines cross. */
function inTreeOrder(all) {
  const children = new Map(all.map((each) => [each.branch, []]));
  const pending = [];
  for (const each of [...all].sort((a, b) => Date.parse(a.created) - Date.parse(b.created)))
    (children.get(each.parent) ?? pending).push(each);
  const ordered = [];
  while (pending.length) {
    ordered.push(pending.pop());
    pending.push(...children.get(ordered.at(-1).branch));
  }
  return ordered;
}

function lines(ordered, place, isAwake) {
  const rows = new Map(ordered.map((each, row) => [each.branch, row]));
  const middle = (row) => (row + 0.5) * ROW_HEIGHT;
  return svg(
    'svg',
    { class: 'lines', height: ordered.length * ROW_HEIGHT, 'aria-hidden': 'true' },
    ordered.map((each, row) => {
      const [x, y] = [percent(place(each.created)), middle(row)];
      const kind = isAwake(each) ? 'awake' : 'asleep';
      return [
        rows.has(each.parent) &&
          svg('line', { class: 'fork', x1: x, x2: x, y1: middle(rows.get(each.parent)), y2: y }),
        svg('line', { class: kind, x1: x, x2: '100%', y1: y, y2: y }),
        svg('circle', { class: kind, cx: x, cy: y, r: 4.5 }),
      ];
    }),
  );
}

async function showUrl({ tenant, branch }, session) {
  const ref = `${tenant}/${branch}`;
  if (!session.has_router) {
    return tell(
      `Connect to ${ref}`,
      h(
        'p',
        {},
        'Set router.listen in varve.toml, and every branch has a URL that always works. Until then, on the sidecar’s host:',
      ),
      copyable(command('psql', ref)),
    );
  }
  const shown = await call('POST', `${branchPath(tenant, branch)}/url`, { body: {} }).then(
    ({ url }) => [
      h('p', {}, 'Its server wakes at the first connection. This URL has a superuser’s password.'),
      copyable(url, 'url'),
    ],
    failure,
  );
  tell(`Connect to ${ref}`, shown, copyable(command('url', ref)));
}

function askReset({ tenant, branch, parent }) {
  const ref = `${tenant}/${branch}`;
  ask({
    title: `Reset ${ref}?`,
    content: h(
      'p',
      {},
      `All that was written to ${branch} is lost for good, and it becomes a copy of ${parent} as that is now.`,
    ),
    verb: `Reset ${branch}`,
    isDestructive: true,
    commandOf: () => command('branch', 'reset', ref),
    async run(_, onProgress) {
      await operate('POST', `${branchPath(tenant, branch)}/reset`, { body: {}, onProgress });
      redraw();
      return `Reset ${ref}.`;
    },
  });
}

function askProtect({ tenant, branch, protected: isProtected }) {
  const ref = `${tenant}/${branch}`;
  const verb = isProtected ? 'Unprotect' : 'Protect';
  ask({
    title: `${verb} ${ref}?`,
    content: h(
      'p',
      {},
      'A protected branch cannot be deleted, reset or restored, and does not expire.',
    ),
    verb: `${verb} ${branch}`,
    commandOf: () => command('branch', 'protect', ref, isProtected && '--off'),
    async run() {
      await call('PATCH', branchPath(tenant, branch), { body: { protected: !isProtected } });
      redraw();
      return `${verb}ed ${ref}.`;
    },
  });
}

function askDelete({ tenant, branch, parent }, force) {
  const ref = `${tenant}/${branch}`;
  ask({
    title: `Delete ${ref}?`,
    content: h(
      'p',
      {},
      force && 'Its server is running, and will be stopped. ',
      `All that was written to ${branch} is lost for good.`,
    ),
    verb: `Delete ${branch}`,
    isDestructive: true,
    commandOf: () => command('branch', 'delete', ref, force && '--force'),
    async run() {
      await call('DELETE', branchPath(tenant, branch), { query: { force } });
      go('branches', { tenant, branch: parent });
      return `Deleted ${ref}.`;
    },
  });
}

function details(info, status, session) {
  const { tenant, branch, parent } = info;
  const canChange = parent && !info.protected;
  return card(
    `${tenant}/${branch}`,
    status?.problem && failure({ message: status.problem }),
    facts([
      parent && ['Made from', `${parent}, at ${info.fork_lsn}`],
      ['Created', moment(info.created)],
      ['Expires', info.expires && !info.protected ? moment(info.expires) : 'Never'],
      info.successor && ['Upgraded to', info.successor],
      status && [
        'Server',
        status.source
          ? `Follows ${status.source.address}`
          : status.primary_connected
            ? 'Awake'
            : 'Asleep',
      ],
      status && [
        'Size',
        `${size(status.logical_bytes)}, storing ${size(status.own_bytes)} of its own`,
      ],
      status?.start_time && ['History since', moment(status.start_time)],
    ]),
    h(
      'div',
      { class: 'actions' },
      button('Connect', () => showUrl(info, session), 'primary'),
      button('Branch from here', () => askNewBranch(tenant, branch)),
      h('a', { class: 'button', href: link('history', { tenant, branch }) }, 'History'),
      parent &&
        h(
          'a',
          { class: 'button', href: link('diff', { tenant, from: parent, to: branch }) },
          'Diff with parent',
        ),
      !session.branch && button(info.protected ? 'Unprotect' : 'Protect', () => askProtect(info)),
      canChange && button('Reset', () => askReset(info), 'risky'),
      canChange &&
        button('Delete', () => askDelete(info, Boolean(status?.primary_connected)), 'risky'),
    ),
  );
}

export async function branches({ session, tenant, params, signal }) {
  const [all, status] = await Promise.all([
    getAll(branchPath(tenant), 'branch', signal),
    get('/status', {}, signal),
  ]);
  const statuses = new Map(
    status.branches.filter((each) => each.tenant === tenant).map((each) => [each.branch, each]),
  );
  const isAwake = (each) => statuses.get(each.branch)?.primary_connected;
  const ordered = inTreeOrder(all);
  const first = Math.min(...all.map((each) => Date.parse(each.created)));
  const last = Math.max(Date.now(), first + 1000, ...all.map((each) => Date.parse(each.created)));
  const [list, panel] = [h('div', { class: 'tree' }), h('aside')];
  let chosen = all.find((each) => each.branch === params.branch) ?? ordered[0];

  function choose(info, row) {
    chosen = info;
    list.querySelector('[aria-current]')?.removeAttribute('aria-current');
    row.setAttribute('aria-current', 'true');
    remember({ tenant, branch: info.branch });
    show(panel, details(info, statuses.get(info.branch), session));
    panel.scrollIntoView({ block: 'nearest' });
  }
  function draw(filter) {
    const shown = ordered.filter((each) =>
      each.branch.toLowerCase().includes(filter.trim().toLowerCase()),
    );
    const row = (info) =>
      h(
        'button',
        {
          class: 'branch',
          'aria-current': info === chosen && 'true',
          onclick: (event) => choose(info, event.currentTarget),
        },
        h('span', { class: 'name' }, info.branch),
        isAwake(info) && badge('awake', 'good'),
        info.protected && badge('protected'),
        info.masked && badge('masked'),
      );
    show(
      list,
      shown.map(row),
      shown.length === 0 && h('p', {}, 'No branch has that in its name.'),
      lines(shown, (time) => (Date.parse(time) - first) / (last - first), isAwake),
    );
  }
  draw(params.filter ?? '');
  show(panel, chosen && details(chosen, statuses.get(chosen.branch), session));
  const onFilter = ({ target }) => (draw(target.value), remember({ tenant, filter: target.value }));
  const create = () => askNewBranch(tenant, chosen?.branch ?? 'main');
  return [
    h(
      'div',
      { class: 'title' },
      h('h1', {}, 'Branches'),
      input('filter', params.filter, {
        type: 'search',
        placeholder: 'Filter',
        'aria-label': 'Filter',
        oninput: onFilter,
      }),
      button('New branch', create, 'primary'),
    ),
    h(
      'div',
      { class: 'with-panel' },
      card(
        null,
        h('div', { class: 'tree-axis' }, timeAxis(first, last, 3)),
        h('div', { class: 'tree-frame' }, list),
        all.length === 1 &&
          empty(
            'Only one branch so far',
            'A branch is a writable copy as of any moment. It takes under a second at any size, and no space until it is written.',
          ),
      ),
      panel,
    ),
  ];
}
