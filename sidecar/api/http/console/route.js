// All of a view's state is in its link: #/VIEW?NAME=VALUE.
import { withoutBlanks } from './api.js';

export function current() {
  const [view, query] = location.hash.replace(/^#\/?/, '').split('?');
  return { view: view || 'overview', params: Object.fromEntries(new URLSearchParams(query)) };
}

export const link = (view, params = {}) =>
  `#/${view}?${new URLSearchParams(withoutBlanks(params))}`.replace(/\?$/, '');

export const redraw = () => dispatchEvent(new Event('hashchange'));

export function go(view, params) {
  if (location.hash === link(view, params)) redraw();
  else location.hash = link(view, params);
}

/** Changes the link, for a view that has drawn the change by itself. */
export function remember(changes) {
  const { view, params } = current();
  history.replaceState(null, '', link(view, { ...params, ...changes }));
}
