// Charts in SVG. Places along x are percentages, so they fit any width with no redrawing.
import { h, show, svg } from './dom.js';
import { axisTime, compact, count, moment } from './format.js';

export const KINDS = ['inserted', 'updated', 'deleted'];
const MARKS_HEIGHT = 18;

export const percent = (part) => `${(100 * part).toFixed(3)}%`;

export const timeAxis = (first, last, labels = 5) =>
  h(
    'div',
    { class: 'axis' },
    Array.from({ length: labels }, (_, i) =>
      h('span', {}, axisTime(first + ((last - first) * i) / (labels - 1), last - first)),
    ),
  );

export const legend = (entries) =>
  h(
    'div',
    { class: 'legend' },
    entries.map(([kind, text]) => h('span', {}, h('i', { class: kind }), text)),
  );

/** A round number, whose half is round too. */
function ceiling(value) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(value, 2)));
  return [2, 4, 6, 8, 10].map((each) => each * unit).find((each) => each >= value);
}

const grid = (top, y, format) =>
  [0, top / 2, top].map((value) => [
    svg('line', { class: 'grid', x1: 0, x2: '100%', y1: y(value), y2: y(value) }),
    svg('text', { x: -8, y: y(value) + 4 }, format(value)),
  ]);

/** Lets a pointer or the keyboard choose a run of bars. */
function makeSelectable(plot, size, onPoint, onChoose) {
  const shade = svg('rect', { class: 'selection', y: 0, height: '100%', width: 0 });
  plot.prepend(shade);
  let [anchor, at] = [null, size - 1];
  const run = () => [Math.min(anchor ?? at, at), Math.max(anchor ?? at, at)];
  const move = (bar) => {
    at = Math.max(0, Math.min(size - 1, bar));
    const [first, last] = run();
    shade.setAttribute('x', percent(first / size));
    shade.setAttribute('width', percent((last - first + 1) / size));
    onPoint(first, last);
  };
  const follow = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    move(Math.floor(((clientX - left) / width) * size));
  };
  plot.addEventListener('pointermove', follow);
  plot.addEventListener('pointercancel', () => (anchor = null));
  plot.addEventListener('pointerdown', (event) => {
    plot.setPointerCapture(event.pointerId);
    anchor = null;
    follow(event);
    anchor = at;
  });
  plot.addEventListener('pointerup', () => anchor !== null && onChoose(...run()));
  plot.addEventListener('keydown', (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, Home: -size, End: size }[event.key];
    if (event.key === 'Enter') onChoose(...run());
    if (!step) return;
    event.preventDefault();
    anchor = event.shiftKey ? (anchor ?? at) : null;
    move(at + step);
  });
}

/** The API's Chart as stacked bars. `onZoom` gets the times at which the chosen ones begin and end. */
export function barChart({ start, step_seconds, bars }, onZoom) {
  const height = 220;
  const timeOf = (bar) => Date.parse(start) + bar * step_seconds * 1000;
  const top = ceiling(Math.max(...bars.map((bar) => bar.inserted + bar.updated + bar.deleted)));
  const y = (rows) => height - (rows / top) * (height - MARKS_HEIGHT);
  const stack = (bar, i) => {
    let base = height;
    const parts = KINDS.filter((kind) => bar[kind] > 0).map((kind) => {
      const tall = Math.max(2, height - y(bar[kind])); // One row must show.
      return svg('rect', {
        class: kind,
        x: percent((i + 0.1) / bars.length),
        width: percent(0.8 / bars.length),
        y: (base -= tall),
        height: tall,
      });
    });
    return [
      parts,
      bar.ddl > 0 &&
        svg('circle', { class: 'ddl', cx: percent((i + 0.5) / bars.length), cy: 6, r: 4 }),
    ];
  };
  const label = 'Rows written over time. The arrow keys move, Shift selects, and Enter zooms.';
  const plot = svg(
    'svg',
    {
      id: 'chart',
      class: 'selectable',
      height,
      tabindex: 0,
      role: 'application',
      'aria-label': label,
    },
    grid(top, y, compact),
    bars.map(stack),
  );
  const readout = h('div', { class: 'readout', 'aria-live': 'polite' });
  const describe = (first, last) => {
    const total = (kind) =>
      count(bars.slice(first, last + 1).reduce((sum, bar) => sum + bar[kind], 0));
    show(
      readout,
      legend([
        ...KINDS.map((kind) => [kind, `${total(kind)} ${kind}`]),
        ['ddl', `${total('ddl')} DDL`],
      ]),
      h('small', {}, `${moment(timeOf(first))} to ${moment(timeOf(last + 1))}`),
    );
  };
  describe(0, bars.length - 1);
  makeSelectable(plot, bars.length, describe, (first, last) =>
    onZoom(timeOf(first), timeOf(last + 1)),
  );
  plot.addEventListener('pointerleave', () => describe(0, bars.length - 1));
  return [readout, h('div', { class: 'plot' }, plot, timeAxis(timeOf(0), timeOf(bars.length)))];
}

/** Each series is a kind and its values, of which the last is now. A null leaves a gap. */
export function lineChart(series, slots, format, fixedTop) {
  const height = 110;
  const top = fixedTop ?? ceiling(Math.max(0, ...series.flatMap(([, values]) => values)));
  const y = (value) => height - (value / top) * (height - 8);
  const segments = ([kind, values]) =>
    values.map((value, i) => {
      const x = (index) => percent((slots - values.length + index) / (slots - 1));
      const before = values[i - 1] ?? null;
      return (
        value !== null &&
        svg('line', {
          class: `series ${kind}`,
          x1: x(before === null ? i : i - 1),
          y1: y(before ?? value),
          x2: x(i),
          y2: y(value),
        })
      );
    });
  return svg('svg', { height, 'aria-hidden': 'true' }, grid(top, y, format), series.map(segments));
}
