const finish = /** @type {HTMLAnchorElement} */ (document.getElementById("finish"));
const poll = finish.href.replace("/finish?", "/poll?");

async function check() {
  try {
    const { status } = await (await fetch(poll)).json();
    if (status && status !== "pending") return location.replace(finish.href);
  } catch {
    // The server may be restarting; the sign-in outlives that.
  }
  setTimeout(check, 2000);
}

if (finish.parentElement) finish.parentElement.hidden = true;
check();
