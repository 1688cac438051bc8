// One transaction: what it did, and the two ways back.
import { branchPath, operate } from './api.js';
import { changes, ROWS_SHOWN } from './changes.js';
import { ask, askNewBranch } from './dialogs.js';
import { button, card, copyable, failure, h, show, working } from './dom.js';
import { command, moment } from './format.js';
import { go } from './route.js';

function askUndo(tenant, branch, request, { messages, result }) {
  const ref = `${tenant}/${branch}`;
  const [xid] = request.xids;
  ask({
    title: `Undo transaction ${xid} on ${ref}?`,
    content: [
      h('p', {}, 'It has been rehearsed on a copy. Later transactions are kept.'),
      h(
        'ul',
        { class: 'preview' },
        messages.slice(0, -1).map((text) => h('li', {}, text)),
      ),
      h(
        'details',
        {},
        h('summary', {}, result.script_is_cut ? 'The start of the script' : 'The script'),
        h('pre', { tabindex: 0 }, result.script),
      ),
    ],
    verb: `Undo on ${branch}`,
    isDestructive: true,
    commandOf: () =>
      command(
        'undo',
        ref,
        '--xid',
        xid,
        request.on_conflict && ['--on-conflict', request.on_conflict],
        '--apply',
      ),
    async run(_, onProgress) {
      await operate('POST', `${branchPath(tenant, branch)}/undo`, {
        body: { ...request, apply: true },
        onProgress,
      });
      go('history', { tenant, branch });
      return `Undid transaction ${xid}.`;
    },
  });
}

export function transaction(tenant, branch, { xid, lsn, time, database }, signal) {
  const state = h('div');
  const undo = button('Undo…', () => preview({ xids: [xid] }), 'risky');
  async function preview(request) {
    undo.disabled = true;
    show(state, working('Rehearsing the undo on a copy'));
    try {
      askUndo(
        tenant,
        branch,
        request,
        await operate('POST', `${branchPath(tenant, branch)}/undo`, { body: request, signal }),
      );
      show(state);
    } catch (error) {
      const again = (text, on_conflict) => button(text, () => preview({ ...request, on_conflict }));
      const isConflict = `${error.message} ${error.hint}`.includes('--on-conflict');
      show(
        state,
        failure(error),
        isConflict &&
          h(
            'div',
            { class: 'actions' },
            again('Leave those as they are…', 'skip'),
            again('Overwrite them…', 'overwrite'),
          ),
      );
    }
    undo.disabled = false;
  }
  const request = {
    from: `${branch}@xid:${xid}`,
    to: `${branch}@${lsn}`,
    ...(database && { database }),
  };
  return card(
    `Transaction ${xid}`,
    h('p', {}, `Committed ${moment(time)}, at ${lsn}.`),
    h(
      'div',
      { class: 'actions' },
      button('Branch from just before', () =>
        askNewBranch(tenant, branch, `xid:${xid}`, `before-${xid}`),
      ),
      undo,
    ),
    state,
    changes(tenant, request, signal, h('p', {}, 'It left every row as it was.')),
    copyable(
      command('diff', `${tenant}/${request.from}`, `${tenant}/${request.to}`, '--rows', ROWS_SHOWN),
    ),
  );
}
