// Builds elements. A string is always text, and never markup.

/** @typedef {Node | string | number | null | undefined | false | Child[]} Child */

/** @param {Child[]} children */
const present = (children) =>
  children.flat(Infinity).filter((each) => each !== null && each !== undefined && each !== false);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) element.addEventListener(name.slice(2), value);
    else if (value !== false && value !== null && value !== undefined)
      element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...present(children));
  return element;
}

export const h = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

export const show = (parent, ...children) => parent.replaceChildren(...present(children));

export const button = (text, onclick, kind = '') =>
  h('button', { type: 'button', class: kind, onclick }, text);

export const badge = (text, kind = '') => h('span', { class: `badge ${kind}` }, text);

export const card = (title, ...children) =>
  h('section', { class: 'card' }, title && h('h2', {}, title), children);

export const field = (label, input, help) =>
  h('label', { class: 'field' }, h('span', {}, label), input, help && h('small', {}, help));

export const input = (name, value = '', more = {}) =>
  h('input', { name, value, autocomplete: 'off', spellcheck: 'false', ...more });

/** `choices` are values, or pairs of a value and its label. */
export function select(name, choices, chosen, onchange) {
  const option = (choice) => {
    const [value, label] = Array.isArray(choice) ? choice : [choice, choice];
    return h('option', { value, selected: value === chosen }, label);
  };
  return h(
    'select',
    { name, onchange: (event) => onchange?.(event.target.value) },
    choices.map(option),
  );
}

/** A heading that begins with # is of a column of numbers. */
export function table(headings, rows) {
  const kind = (column) => (headings[column].startsWith('#') ? 'number' : null);
  const heading = (text, column) => h('th', { class: kind(column) }, text.replace(/^#/, ''));
  const row = (cells) =>
    h(
      'tr',
      {},
      cells.map((cell, column) => h('td', { class: kind(column) }, cell)),
    );
  return h(
    'div',
    { class: 'scroll', tabindex: 0 },
    h(
      'table',
      {},
      h('thead', {}, h('tr', {}, headings.map(heading))),
      h('tbody', {}, rows.map(row)),
    ),
  );
}

export const facts = (pairs) =>
  h(
    'dl',
    {},
    pairs.filter(Boolean).map(([name, value]) => [h('dt', {}, name), h('dd', {}, value)]),
  );

export const working = (text, value) =>
  h(
    'div',
    { class: 'working', role: 'status' },
    h('progress', { value, 'aria-label': text }),
    text,
  );

export const failure = (error) =>
  h(
    'div',
    { class: 'failure', role: 'alert' },
    h('strong', {}, error.message),
    error.hint && h('p', {}, error.hint),
  );

let toastTimer;
export function toast(text) {
  const place = document.getElementById('toast');
  show(place, text);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(place), 5000);
}

/** Text to take elsewhere, such as a command or a URL. */
export function copyable(text, kind = 'command') {
  const code = h('code', {}, text);
  const copy = () =>
    navigator.clipboard.writeText(text).then(
      () => toast('Copied.'),
      () => getSelection().selectAllChildren(code),
    );
  return h('div', { class: `copyable ${kind}` }, code, button('Copy', copy, 'quiet'));
}

export const empty = (title, text, ...next) =>
  h('div', { class: 'empty' }, h('h3', {}, title), h('p', {}, text), next);
