// The sidecar at a glance.
import { get, operate } from './api.js';
import { ask, NAME } from './dialogs.js';
import {
  badge,
  button,
  card,
  copyable,
  empty,
  facts,
  failure,
  field,
  h,
  input,
  show,
  table,
  working,
} from './dom.js';
import { command, count, moment, plural, size } from './format.js';
import { link, redraw } from './route.js';

// The doctor loads the disk for a moment, so it does not run at every visit.
const CHECKUP_LIFETIME_MS = 3600e3;

const sum = (items, of) => items.reduce((total, each) => total + of(each), 0);
const lagOf = (branch) => branch.ingest_lag_bytes + (branch.source?.lag_bytes ?? 0);
const problemOf = (branch) => branch.problem ?? branch.upload?.problem;
const isAwake = (branch) => branch.primary_connected;

function askNewTenant() {
  ask({
    title: 'New tenant',
    verb: 'Create tenant',
    content: [
      h('p', {}, 'A tenant is one PostgreSQL cluster with all its history.'),
      field('Name', input('name', '', NAME)),
    ],
    commandOf: ({ name }) => command('init', name || 'NAME'),
    async run({ name }, onProgress) {
      await operate('POST', '/tenants', { body: { name }, onProgress });
      redraw();
      return `Made tenant ${name}.`;
    },
  });
}

export const noTenants = ({ session }) =>
  empty(
    'No tenants yet',
    'Make a new cluster, or keep the history of a server that you already run.',
    session.admin && button('New tenant', askNewTenant, 'primary'),
    copyable("varve follow prod 'host=db1 user=replicator'"),
  );

const tile = (label, value, note) =>
  h(
    'div',
    { class: 'card tile' },
    h('span', {}, label),
    h('strong', {}, value),
    h('small', {}, note),
  );

function tiles(tenants, { branches, bucket }) {
  const awake = branches.filter(isAwake).length;
  const uploadLag = branches.reduce(
    (most, each) => Math.max(most, each.upload?.lag_seconds ?? 0),
    0,
  );
  return h(
    'div',
    { class: 'tiles' },
    tile('Branches', count(branches.length), `in ${plural(tenants.length, 'tenant')}`),
    tile('Servers awake', count(awake), `${count(branches.length - awake)} asleep`),
    tile(
      'Stored',
      size(sum(branches, (each) => each.own_bytes)),
      `for ${size(sum(branches, (each) => each.logical_bytes))} of databases`,
    ),
    tile(
      'Lag',
      size(sum(branches, lagOf)),
      bucket ? `the bucket is ${uploadLag.toFixed(1)} s behind` : 'of WAL not yet filed',
    ),
  );
}

function tenantRow(tenant, all) {
  const branches = all.filter((each) => each.tenant === tenant.tenant);
  const main = branches.find((each) => each.branch === 'main') ?? branches[0];
  return [
    h('a', { href: link('branches', { tenant: tenant.tenant }) }, tenant.tenant),
    tenant.problem || branches.some(problemOf)
      ? badge('problem', 'bad')
      : badge(main?.source ? 'following' : 'healthy', 'good'),
    tenant.pg_major,
    count(branches.length),
    count(branches.filter(isAwake).length),
    size(main?.logical_bytes ?? 0),
    size(sum(branches, (each) => each.own_bytes)),
    size(sum(branches, lagOf)),
    main?.start_time ? moment(main.start_time) : '',
    tenant.retention,
  ];
}

const finding = ({ status, check, detail, remedy }) =>
  h(
    'li',
    {},
    badge(check, status === 'failure' ? 'bad' : 'warn'),
    h('div', {}, detail, remedy && h('small', {}, remedy)),
  );

function health({ session, signal }, status) {
  const problems = status.branches.filter(problemOf).map((each) => ({
    status: 'failure',
    check: 'branch',
    detail: `${each.tenant}/${each.branch}: ${problemOf(each)}`,
  }));
  const place = h('div');
  const draw = (checkup) => {
    const found = [
      ...problems,
      ...(checkup?.findings ?? []).filter(
        (each) => each.status !== 'ok' && each.check !== 'branch',
      ),
    ];
    show(
      place,
      found.length
        ? h('ul', { class: 'findings' }, found.map(finding))
        : h('p', {}, 'Nothing needs attention.'),
      checkup &&
        h(
          'div',
          { class: 'row' },
          button('Check again', check),
          h('small', {}, `varve doctor ran at ${moment(checkup.time)}.`),
        ),
    );
  };
  async function check() {
    show(place, working('Running varve doctor'));
    try {
      const checkup = {
        time: Date.now(),
        pid: status.pid,
        findings: (await operate('POST', '/doctor', { signal })).result,
      };
      sessionStorage.checkup = JSON.stringify(checkup);
      draw(checkup);
    } catch (error) {
      show(place, failure(error), button('Try again', check));
    }
  }
  const last = JSON.parse(sessionStorage.checkup ?? 'null');
  if (!session.admin) draw(null);
  else if (last?.pid === status.pid && Date.now() < last.time + CHECKUP_LIFETIME_MS) draw(last);
  else check();
  return card('Health', place);
}

function sidecar({ version, directory, io_uring, direct_io, bucket, router, servers }) {
  return card(
    'Sidecar',
    facts([
      ['Version', version],
      directory && ['Store', directory],
      directory && [
        'I/O',
        `${io_uring ? 'io_uring' : 'pread'}, ${direct_io ? 'O_DIRECT' : 'buffered'}`,
      ],
      directory && [
        'Bucket',
        bucket ? [bucket.url, ' ', bucket.encrypted && badge('encrypted', 'good')] : 'None',
      ],
      ['Router', router?.address ?? 'Off'],
      router && [
        'Its servers',
        `${count(servers.length)}, using ${size(sum(servers, (each) => each.memory_bytes))}`,
      ],
    ]),
  );
}

function memberRow({ name, address, up, draining }, { self, tenants }) {
  const names = (test) =>
    tenants
      .filter(test)
      .map((each) => each.tenant)
      .join(', ');
  return [
    name === self ? `${name} (this one)` : name,
    up ? badge(draining ? 'drained' : 'up', draining ? 'warn' : 'good') : badge('down', 'bad'),
    address,
    names((each) => each.primary === name),
    names((each) => each.primary !== name && each.in_sync.includes(name)),
  ];
}

const members = (group) =>
  card(
    'Group',
    table(
      ['Member', 'State', 'Address', 'Primary of', 'Standby of'],
      group.members.map((each) => memberRow(each, group)),
    ),
  );

export async function overview(context) {
  const { session, tenants, signal } = context;
  const status = await get('/status', {}, signal);
  const headings = [
    'Tenant',
    'State',
    '#PostgreSQL',
    '#Branches',
    '#Awake',
    '#Size',
    '#Stored',
    '#Lag',
    'History since',
    'Retention',
  ];
  return [
    h(
      'div',
      { class: 'title' },
      h('h1', {}, 'Overview'),
      session.admin && tenants.length > 0 && button('New tenant', askNewTenant),
    ),
    tenants.length > 0 && tiles(tenants, status),
    card(
      'Tenants',
      tenants.length
        ? table(
            headings,
            tenants.map((each) => tenantRow(each, status.branches)),
          )
        : noTenants(context),
    ),
    status.group && members(status.group),
    h('div', { class: 'columns' }, health(context, status), sidecar(status)),
  ];
}
