// Signing in, the bar at the top, and the choice of view.
import { call, get, getAll } from './api.js';
import { branches } from './branches.js';
import { diff } from './diff.js';
import { button, card, copyable, failure, field, h, input, select, show, working } from './dom.js';
import { history } from './history.js';
import { noTenants, overview } from './overview.js';
import { performance } from './performance.js';
import { current, go, link, redraw, remember } from './route.js';

const VIEWS = { overview, branches, history, diff, performance };
const bar = document.getElementById('bar');
const main = document.getElementById('view');
let leaving = new AbortController();
let shownView;

const title = (view) => view[0].toUpperCase() + view.slice(1);
const brand = () =>
  h('a', { class: 'brand', href: '#/' }, h('img', { src: '/icon.svg', alt: '' }), 'varve');

function applyTheme(theme) {
  if (theme) document.documentElement.dataset.theme = localStorage.theme = theme;
}

function switchTheme() {
  const isDark = getComputedStyle(document.documentElement).colorScheme === 'dark';
  applyTheme(isDark ? 'light' : 'dark');
}

function drawSignIn(hasExpired) {
  const problem = h('div');
  const submit = async (event) => {
    event.preventDefault();
    const headers = {
      Authorization: `Bearer ${encodeURIComponent(event.target.token.value.trim())}`,
    };
    await call('POST', '/session', { headers }).then(redraw, (error) =>
      show(problem, failure(error)),
    );
  };
  show(bar, brand());
  show(
    main,
    h(
      'div',
      { class: 'sign-in' },
      card(
        'Sign in',
        hasExpired && failure({ message: 'That link has been used, or is over five minutes old.' }),
        h('p', {}, 'Run this on the sidecar’s host, and open the link that it prints.'),
        copyable('varve console'),
        h(
          'form',
          { onsubmit: submit },
          field('Or give a token', input('token', '', { type: 'password', required: true })),
          problem,
          h('button', { class: 'primary' }, 'Sign in'),
        ),
      ),
    ),
  );
}

function drawBar(view, tenants, tenant, branch) {
  const tab = (name) =>
    h(
      'a',
      {
        href: link(name, { tenant, branch: name === 'history' && branch }),
        'aria-current': name === view && 'page',
      },
      title(name),
    );
  const chooser = select(
    'tenant',
    tenants.map((each) => each.tenant),
    tenant,
    (name) => go(view, { tenant: name }),
  );
  chooser.setAttribute('aria-label', 'Tenant');
  show(
    bar,
    brand(),
    tenants.length > 0 && chooser,
    h('nav', { 'aria-label': 'Views' }, Object.keys(VIEWS).map(tab)),
    h(
      'div',
      { class: 'tools' },
      button('Theme', switchTheme, 'quiet'),
      button('Sign out', () => call('DELETE', '/session').then(redraw), 'quiet'),
    ),
  );
}

async function draw() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const { view: named, params } = current();
  const view = Object.hasOwn(VIEWS, named) ? named : 'overview';
  const focused = view === shownView && document.activeElement.id;
  document.title = `${title(view)} · varve`;
  main.setAttribute('aria-busy', 'true');
  if (view !== shownView) show(main, working('Loading'));
  try {
    const session = await get('/session', {}, signal);
    if (!session) return drawSignIn(named === 'expired');
    const tenants = await getAll('/tenants', 'tenant', signal);
    const tenant = params.tenant ?? tenants[0]?.tenant;
    drawBar(view, tenants, tenant, params.branch);
    const context = { session, tenants, tenant, params, signal };
    const drawn = await (tenant || view === 'overview'
      ? VIEWS[view](context)
      : card(null, noTenants(context)));
    signal.throwIfAborted();
    show(main, drawn);
    (document.getElementById(focused) ?? main).focus({ preventScroll: true });
    shownView = view;
  } catch (error) {
    if (!signal.aborted) show(main, card(null, failure(error), button('Try again', redraw)));
  } finally {
    if (!signal.aborted) main.removeAttribute('aria-busy');
  }
}

// A sign-in link leads here with the half of the session that is not in the cookie.
if (current().params.session) {
  localStorage.session = current().params.session;
  remember({ session: '' });
}
applyTheme(localStorage.theme);
addEventListener('hashchange', draw);
addEventListener('signedout', draw);
draw();
