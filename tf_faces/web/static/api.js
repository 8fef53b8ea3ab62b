// HTTP client for the routes in routes.py.

const TOKEN_KEY = "token";
const CONNECTION_ERROR = "tf-faces does not answer. If it was stopped, run “tf-faces ui” again.";

// The printed address has the access token in its fragment. Unlike a cookie, localStorage is private to this port.
if (location.hash) {
  localStorage.setItem(TOKEN_KEY, location.hash.slice(1));
  history.replaceState(null, "", location.pathname);
}
const token = localStorage.getItem(TOKEN_KEY);

// A restarted server has a new token, which arrives in this tab's address or from another tab.
window.addEventListener("hashchange", () => location.reload());
window.addEventListener("storage", () => localStorage.getItem(TOKEN_KEY) !== token && location.reload());

export const getUrl = (path) => `api/${encodeURIComponent(token)}/${path}`;

// Sends `body` as is if it is a Blob, otherwise as JSON, and returns the JSON response.
// Throws on an error status. The error has `isConnectionError` if the server is unreachable or rejects the token.
export async function sendRequest(method, path, body, signal) {
  let response;
  try {
    response = await fetch(getUrl(path), { method, signal, body: body instanceof Blob ? body : JSON.stringify(body) });
  } catch {
    signal?.throwIfAborted();
    throw Object.assign(new Error(CONNECTION_ERROR), { isConnectionError: true });
  }
  const content = await response.json().catch(() => ({}));
  if (response.ok) return content;
  throw Object.assign(new Error(content.error ?? response.statusText), { isConnectionError: response.status === 401 });
}

export function startDownload(path) {
  Object.assign(document.createElement("a"), { href: getUrl(path), download: "" }).click();
}
