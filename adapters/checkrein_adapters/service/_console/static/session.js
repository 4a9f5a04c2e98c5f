// Who is signed in. The token lasts as long as the tab; without one, the host's cookie counts.

const KEY = `checkrein token ${location.pathname}`;

export const session = { token: stored((storage) => storage.getItem(KEY)), identity: null };

export function setToken(token) {
  session.token = token;
  stored((storage) => (token ? storage.setItem(KEY, token) : storage.removeItem(KEY)));
}

/** Take the token from a `#token=` link, and out of the address. Says if there was one. */
export function takeTokenFromLink() {
  if (!location.hash.startsWith("#token=")) return false;
  setToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token"));
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

export function may(...roles) {
  return roles.some((role) => session.identity.roles.includes(role));
}

function stored(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null; // Storage is blocked, so the token lasts until the page is loaded again.
  }
}
