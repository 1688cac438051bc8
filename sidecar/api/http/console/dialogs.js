// Every action asks first, and shows the command that does the same.
import { branchPath, call, withoutBlanks } from './api.js';
import { copyable, failure, field, h, input, show, toast, working } from './dom.js';
import { command } from './format.js';
import { go } from './route.js';

function openDialog(title, form) {
  const dialog = h(
    'dialog',
    { 'aria-label': title, onclose: () => dialog.remove() },
    h('h2', {}, title),
    form,
  );
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export function tell(title, ...content) {
  openDialog(
    title,
    h(
      'form',
      { method: 'dialog' },
      content,
      h('footer', {}, h('button', { autofocus: true }, 'Close')),
    ),
  );
}

/**
 * `commandOf` and `run` get the form's values. `run` also gets a function that shows progress, and
 * returns what to say when it is done.
 */
export function ask({ title, content, verb, isDestructive, commandOf, run }) {
  const values = () =>
    Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, value.trim()]));
  const shownCommand = h('div');
  const state = h('div');
  const update = () => show(shownCommand, copyable(commandOf(values())));
  const cancel = h(
    'button',
    { type: 'button', autofocus: isDestructive, onclick: () => dialog.close() },
    'Cancel',
  );
  const confirm = h('button', { class: isDestructive ? 'danger' : 'primary' }, verb);
  const submit = async (event) => {
    event.preventDefault();
    confirm.disabled = cancel.disabled = true;
    const onProgress = (operation) => show(state, working(operation?.messages.at(-1) ?? 'Working'));
    onProgress();
    try {
      toast(await run(values(), onProgress));
      dialog.close();
    } catch (error) {
      show(state, failure(error));
      if (!dialog.open) toast(error.message);
      confirm.disabled = cancel.disabled = false;
    }
  };
  const form = h(
    'form',
    { onsubmit: submit, oninput: update },
    content,
    shownCommand,
    state,
    h('footer', {}, cancel, confirm),
  );
  const dialog = openDialog(title, form);
  update();
}

export const NAME = {
  required: true,
  autofocus: true,
  pattern: '[A-Za-z0-9][A-Za-z0-9_.\\-]{0,62}',
  title: 'Letters, digits, _, - and .',
};

export function askNewBranch(tenant, parent, point = '', name = '') {
  const from = (values) => values.parent + (values.point && `@${values.point}`);
  ask({
    title: `New branch of ${tenant}`,
    verb: 'Create branch',
    content: [
      field('Name', input('name', name, NAME)),
      h(
        'div',
        { class: 'pair' },
        field('From', input('parent', parent, { required: true })),
        field(
          'As of',
          input('point', point, { placeholder: 'now' }),
          '10 minutes ago, 2026-03-04 14:02Z, xid:812',
        ),
      ),
      field('Delete after', input('expires', '', { placeholder: 'never' }), 'Such as 2h or 7d'),
    ],
    commandOf: (values) =>
      command(
        'branch',
        'create',
        `${tenant}/${values.name || 'NAME'}`,
        '--from',
        `${tenant}/${from(values)}`,
        values.expires && ['--expires', values.expires],
      ),
    async run(values) {
      const body = {
        ...withoutBlanks({ name: values.name, from: from(values), expires: values.expires }),
        if_not_exists: false,
      };
      await call('POST', branchPath(tenant), { body });
      go('branches', { tenant, branch: values.name });
      return `Made ${tenant}/${values.name}.`;
    },
  });
}
