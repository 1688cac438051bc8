// A tenant's reads and commits, live. The sidecar gives counters, and their rates are taken here.
import { get, pause } from './api.js';
import { legend, lineChart } from './charts.js';
import { card, copyable, empty, failure, h, show } from './dom.js';
import { duration, size } from './format.js';

const INTERVAL_MS = 2000;
const FIRST_INTERVAL_MS = 250;
const SLOTS = 60;

/** Of the values that came between two readings of a histogram. Null if none did. */
function quantile(part, after, before) {
  const counts = after.counts.map((total, i) => total - (before?.counts[i] ?? 0));
  let rank = part * counts.reduce((sum, each) => sum + each, 0);
  for (const [i, each] of counts.entries()) {
    if (each > 0 && rank <= each) return 2 ** (i - 1) * (1 + rank / each);
    rank -= each;
  }
  return null;
}

const latency = (key) => [
  ['updated', 'p50', (now, before) => quantile(0.5, now[key], before?.[key])],
  ['deleted', 'p99', (now, before) => quantile(0.99, now[key], before?.[key])],
];

const rate = (key) => (now, before) =>
  before
    ? (Math.max(0, now[key] - before[key]) * 1000) /
      (Date.parse(now.time) - Date.parse(before.time))
    : null;

function hitRate(now, before) {
  const [hits, misses] = ['cache_hits', 'cache_misses'].map(
    (key) => now[key] - (before?.[key] ?? 0),
  );
  return hits + misses > 0 ? (100 * hits) / (hits + misses) : null;
}

const perSecond = (bytes) => `${size(bytes)}/s`;
const PANELS = [
  {
    title: 'GetPage latency',
    note: 'For a batch of pages that a server’s cache lacked.',
    series: latency('getpage_us'),
    format: duration,
  },
  {
    title: 'Commit latency',
    note: 'From a commit’s arrival until it is durable here.',
    series: latency('commit_us'),
    format: duration,
  },
  {
    title: 'Cache hits',
    note: 'Of the reads that missed shared_buffers.',
    series: [['inserted', 'hits', hitRate]],
    format: (part) => `${Number(part.toFixed(1))}%`,
    top: 100,
  },
  {
    title: 'Ingest',
    note: 'WAL taken in.',
    series: [['updated', 'in', rate('wal_bytes')]],
    format: perSecond,
    lag: (now) => size(now.ingest_lag_bytes),
  },
  {
    title: 'Uploads',
    note: 'To the bucket, for all tenants.',
    series: [['ddl', 'out', rate('uploaded_bytes')]],
    format: perSecond,
    lag: (now) => `${now.upload_lag_seconds.toFixed(1)} s`,
    needsBucket: true,
  },
];

function panel({ title, note, series, format, top, lag, needsBucket }, readings) {
  const now = readings.at(-1);
  if (needsBucket && now.upload_lag_seconds === null)
    return card(
      title,
      empty('No bucket', 'The sidecar’s disk has the only copy. Set remote.url in varve.toml.'),
    );
  const values = (of) => readings.slice(1).map((each, i) => of(each, readings[i]));
  // An idle tenant shows its figures since it was opened.
  const shown = (of) => values(of).findLast((each) => each !== null) ?? of(now);
  const entry = ([kind, name, of]) => [
    kind,
    `${shown(of) === null ? '–' : format(shown(of))} ${name}`,
  ];
  return card(
    title,
    h(
      'div',
      { class: 'readout' },
      legend(series.map(entry)),
      lag && h('small', {}, `${lag(now)} behind`),
    ),
    h(
      'div',
      { class: 'plot' },
      lineChart(
        series.map(([kind, , of]) => [kind, values(of)]),
        SLOTS,
        format,
        top,
      ),
      h('div', { class: 'axis' }, h('span', {}, '2 minutes ago'), h('span', {}, 'now')),
    ),
    h('small', {}, note),
  );
}

export async function performance({ tenant, signal }) {
  const read = () => get(`/tenants/${encodeURIComponent(tenant)}/activity`, {}, signal);
  const [panels, problem] = [h('div', { class: 'columns' }), h('div')];
  let readings = [await read()];
  async function watch() {
    while (!signal.aborted) {
      show(
        panels,
        PANELS.map((each) => panel(each, readings)),
      );
      await pause(readings.length === 1 && !problem.firstChild ? FIRST_INTERVAL_MS : INTERVAL_MS);
      if (document.hidden) continue;
      try {
        readings = [...readings.slice(-SLOTS), await read()];
        show(problem);
      } catch (error) {
        show(problem, failure(error));
      }
    }
  }
  watch();
  return [
    h('div', { class: 'title' }, h('h1', {}, 'Performance'), copyable('varve top')),
    problem,
    panels,
  ];
}
