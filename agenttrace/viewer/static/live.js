// What only the served pages need: state in the address, and data that stays fresh.

const POLL_MS = 2000;
const MAX_POLL_MS = 60000;
const POLL_LOAD = 0.1; // the share of the time that a slow query may take up
const SETTLED_SLOWDOWN = 8; // An ended run can still change, as when it is repriced.

/** The address's query as an object, and a function that changes some of it. Null removes. */
function useQuery() {
  const [search, setSearch] = useState(location.search);
  useEffect(() => {
    const follow = () => setSearch(location.search);
    addEventListener("popstate", follow);
    return () => removeEventListener("popstate", follow);
  }, []);
  const read = (text) => Object.fromEntries(new URLSearchParams(text));
  function change(changes) {
    const entries = Object.entries({ ...read(location.search), ...changes });
    const next = new URLSearchParams(entries.filter(([, value]) => value !== null));
    history.pushState(null, "", next.size ? `?${next}` : location.pathname);
    setSearch(location.search);
  }
  return [read(search), change];
}

/**
 * Asks the server again and again, while the tab is in view. The last good `value` stays through
 * an error, and through a change of query, when it is `stale`.
 */
function useLive(name, query = {}, isSettled = () => false) {
  const url = `/api/${name}?${new URLSearchParams(query)}`;
  const [state, setState] = useState({});
  useEffect(() => {
    let stopped = false;
    let timer, seen;
    async function poll() {
      const began = performance.now();
      let pause = POLL_MS;
      if (!document.hidden || seen === undefined) {
        const { text, error } = await ask(url);
        if (stopped) return;
        const value = error ? null : JSON.parse(text);
        if (error) setState((old) => ({ ...old, error }));
        else if (text !== seen) setState({ url, value });
        seen = text;
        if (value && isSettled(value)) pause *= SETTLED_SLOWDOWN;
      }
      const rest = Math.min((performance.now() - began) / POLL_LOAD, MAX_POLL_MS);
      timer = setTimeout(poll, Math.max(pause, rest));
    }
    poll();
    return () => {
      stopped = true;
      clearTimeout(timer);
    };
  }, [url]);
  return { ...state, stale: state.url !== url };
}

async function ask(url) {
  try {
    const response = await fetch(url);
    if (response.ok) return { text: await response.text() };
    if (response.status === 500) return { error: "the viewer failed; its terminal says why" };
    return await response.json();
  } catch {
    return {
      error: "the viewer has stopped; start agenttrace ui again, and this page will carry on",
    };
  }
}

/** Counts seconds, for the ages of things that no new data would redraw. */
function useNow() {
  const [, tick] = useState();
  useEffect(() => {
    const timer = setInterval(() => tick({}), 1000);
    return () => clearInterval(timer);
  }, []);
  return Date.now() / 1000;
}

const Problem = ({ error, children }) =>
  html`<p class="notice" role="alert"><b>Cannot load:</b> ${error}. ${children}</p>`;

const Loading = () => html`<p class="empty loading">Loading…</p>`;

function LiveRun() {
  const [{ id = "last" }] = useQuery();
  const [pinned, pin] = useState(id); // "last" or a prefix must not turn into another run
  const { value: run, error } = useLive("run", { id: pinned }, (run) => run.outcome !== "running");
  useEffect(() => void (run && pin(run.id)), [run?.id]);
  return html`<a class="back" href=${sessionStorage.overview ?? "/"}>← All runs</a>
    ${error && html`<${Problem} error=${error} />`}
    ${run ? html`<${RunPage} run=${run} served />` : !error && html`<${Loading} />`}`;
}
