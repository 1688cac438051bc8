// The sidecar's HTTP API.

const PAGE_SIZE = 1000;
const POLL_MS = 200;

export class ApiError extends Error {
  constructor({ code, message, hint }) {
    super(message);
    Object.assign(this, { code, hint });
  }
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export const branchPath = (tenant, branch) =>
  `/tenants/${encodeURIComponent(tenant)}/branches${branch ? `/${encodeURIComponent(branch)}` : ''}`;

export const withoutBlanks = (values) =>
  Object.fromEntries(Object.entries(values).filter(([, value]) => value || value === 0));

export async function call(method, path, { query = {}, body, headers, signal } = {}) {
  const url = `/api/v1${path}?${new URLSearchParams(withoutBlanks(query))}`;
  const proof = { 'Varve-Session': localStorage.session ?? '' };
  const response = await fetch(url, {
    method,
    headers: { ...proof, ...headers },
    signal,
    body: body && JSON.stringify(body),
  }).catch((error) => {
    if (signal?.aborted) throw error;
    throw new ApiError({
      message: 'The sidecar does not answer.',
      hint: 'See whether it runs, with varve status.',
    });
  });
  if (response.headers.has('Varve-Session'))
    localStorage.session = response.headers.get('Varve-Session');
  if (response.status === 204) return null;
  const answer = await response.json();
  if (response.ok) return answer;
  if (response.status === 401 && !headers) dispatchEvent(new Event('signedout'));
  throw new ApiError(answer);
}

export const get = (path, query, signal) => call('GET', path, { query, signal });

export async function getAll(path, key, signal) {
  const all = [];
  for (let page; !page || page.length === PAGE_SIZE; all.push(...page))
    page = await get(path, { limit: PAGE_SIZE, after: all.at(-1)?.[key] }, signal);
  return all;
}

/** Runs a long operation to its end. If `signal` is aborted, it is cancelled. */
export async function operate(method, path, { body, signal, onProgress } = {}) {
  let operation = await call(method, path, { body });
  while (operation?.state === 'running') {
    if (signal?.aborted) await call('DELETE', `/operations/${operation.id}`);
    signal?.throwIfAborted();
    onProgress?.(operation);
    await pause(POLL_MS);
    operation = await get(`/operations/${operation.id}`);
  }
  if (operation?.error) throw new ApiError(operation.error);
  return operation;
}
