// Who is signed in. The token lasts as long as the tab; without one, the host's cookie counts.

export const session = { token: remembered("token"), identity: null };

export function setToken(token) {
  session.token = token;
  remember("token", token);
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

export function remembered(name) {
  return stored(name, (key) => sessionStorage.getItem(key));
}

export function remember(name, text) {
  stored(name, (key) => {
    sessionStorage.removeItem(key);
    if (text) sessionStorage.setItem(key, text);
  });
}

function stored(name, use) {
  try {
    return use(`checkrein ${name} ${location.pathname}`);
  } catch {
    return null; // Storage is blocked or full, so the value lasts until the page is loaded again.
  }
}
