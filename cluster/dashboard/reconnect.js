// The body of a Bokeh callback for the events `document_ready` and `connection_lost`.
// reconnect.py gives it `event`, `heartbeat`, `silence_ms` and `retry_ms`.

const link = (window.intershot_link ??= watch_link());
if (event === "connection_lost") link.close();

function watch_link() {
  const notice = document.createElement("div");
  notice.id = "lost-server";
  notice.setAttribute("role", "alert");
  notice.hidden = true;
  notice.style.cssText = `position: fixed; inset: 0 0 auto; z-index: 1000; padding: 0.8em 1em;
    background: #a4262c; color: #fff; font: 600 15px/1.3 system-ui, sans-serif; text-align: center`;
  document.body.append(notice);

  let last_heard = Date.now();
  let is_closed = false;
  let is_refused = false;
  const is_lost = () => is_closed || Date.now() - last_heard > silence_ms;

  function show() {
    const time = new Date(last_heard).toLocaleTimeString([], { hourCycle: "h23" });
    const outlook = is_refused
      ? "The server there now does not accept this link. Open the one that it printed."
      : "It will come back by itself.";
    notice.textContent = `This page lost its server at ${time}, and is out of date. ${outlook}`;
    notice.hidden = !is_lost();
  }

  // Returns the HTTP status of this page's URL, or 0 if nothing answers.
  async function ask_server() {
    const options = { cache: "no-store", signal: AbortSignal.timeout(silence_ms) };
    return fetch(location.href, options).then((answer) => answer.status, () => 0);
  }

  const rest = () => new Promise((resolve) => setTimeout(resolve, retry_ms));

  async function keep_checking() {
    for (;;) {
      await rest();
      show();
      if (!is_lost()) continue;
      const status = await ask_server();
      is_refused = status === 401 || status === 403;
      if (status !== 200) continue;
      // A server that was only busy is heard again by now, and the page can stay as it is.
      if (!is_closed) await rest();
      if (is_lost()) return location.reload();
    }
  }

  heartbeat.properties.data.change.connect(() => {
    last_heard = Date.now();
    show();
  });
  // Back and Forward may bring a page out of the browser's cache, which has cut its websocket
  // without telling Bokeh.
  window.addEventListener("pageshow", ({ persisted }) => {
    if (persisted) location.reload();
  });
  keep_checking();
  return {
    close() {
      is_closed = true;
      show();
    },
  };
}
