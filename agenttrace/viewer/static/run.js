// The page of one run.

const SOURCES = {
  system: { label: "System prompt", color: "--violet" },
  tools: { label: "Tool definitions", color: "--pink" },
  user: { label: "User messages", color: "--gold" },
  output: { label: "Model output", color: "--blue" },
  tool_result: { label: "Tool results", color: "--teal" },
  other: { label: "Other", color: "--grey" },
};
const LIMIT_NAMES = { usd: "dollar", iterations: "iteration", tokens: "token", seconds: "time", context_tokens: "context", shared: "shared" };
const LIMIT_IN_SIGHT = 4; // A limit is drawn up to this many times the peak; any higher would flatten the bars.
const SHOWN_FINDINGS = 3;
const SHOWN_SHARES = 6;
const MAX_PINS = 12;

function RunPage({ run, served }) {
  const waterfall = useWaterfall(run);
  const { idle, seconds } = run.waterfall;
  useEffect(() => void (document.title = `${run.name} · agenttrace`), [run.name]);
  return html`<${RunHeading} run=${run} served=${served} />
    <${RunStats} run=${run} steps=${waterfall.steps} />
    <${Caveats} of=${run} />
    <div class="columns">
      <${Findings} run=${run} waterfall=${waterfall} />
      <${Shares} run=${run} />
    </div>
    ${waterfall.steps.length > 0 && html`<${RunCharts} run=${run} waterfall=${waterfall} />`}
    <${Card} title="Waterfall" note=${idle > 0 && `${duration(idle)} of idle time is left out`}>
      ${waterfall.rows[waterfall.top].length
        ? html`<${Waterfall} state=${waterfall} seconds=${seconds} />`
        : html`<${Empty} title="No model calls">
            ${run.ended ? "This run ended before it called a model." : "Each call appears when its reply is complete."}
          <//>`}
    <//>`;
}

const RunHeading = ({ run, served }) =>
  html`<header class="heading">
    <div class="title">
      <h1><bdi>${run.name}</bdi></h1>
      <${Outcome} of=${run.outcome} />
      ${run.stoppedBy && html`<span class="note">stopped by its ${LIMIT_NAMES[run.stoppedBy]} budget</span>`}
      ${run.error && html`<span class="flag bad">${run.error}</span>`}
      ${served && html`<a class="button" href=${runLink(run.id, "/run.html")} download>Save as a file</a>`}
    </div>
    <p class="about">
      <span>${moment(run.started)} UTC</span>
      <span>Run <code>${run.id}</code></span>
      ${run.parent && html`<span>Part of <a href=${served && runLink(run.parent)}><code>${run.parent}</code></a></span>`}
      ${run.trace && html`<span>Trace <code>${run.trace}</code></span>`}
      ${run.source && html`<span>From <code>${run.source}</code></span>`}
      ${run.tags.map(([name, value]) => html`<bdi class="tag">${name}=${value}</bdi>`)}
    </p>
  </header>`;

function RunStats({ run, steps }) {
  const { limits, tokens } = run;
  const took = run.ended === null ? run.waterfall.seconds + run.waterfall.idle : run.ended - run.started;
  const peak = steps.find((step) => step.context === run.peakContext);
  const room = limits.context_tokens ?? peak?.window;
  const total = sum(Object.values(tokens));
  return html`<dl class="stats">
    <${Stat} label="Cost" value=${html`<${Amount} of=${run.cost} />`} used=${run.cost.usd / limits.usd?.usd}>
      ${limits.usd ? `of a ${limits.usd.text} budget` : "no dollar budget"}
    <//>
    <${Stat} label="Iterations" value=${whole(run.iterations)} used=${run.iterations / limits.iterations}>
      ${limits.iterations > 0 && `of ${whole(limits.iterations)}, with `}${counted(run.toolCalls, "tool call")}
    <//>
    <${Stat} label="Peak context" value=${compact(run.peakContext)} used=${room ? run.peakContext / room : NaN}>
      ${room ? `${percent(run.peakContext / room)} of a ${compact(room)} ${limits.context_tokens ? "budget" : "window"}` : "tokens"}
    <//>
    <${Stat} label="Tokens" value=${compact(total)} used=${total / limits.tokens}>
      ${limits.tokens ? `of a ${compact(limits.tokens)} budget` : `${compact(total - tokens.output)} in, ${compact(tokens.output)} out`}
    <//>
    <${CacheStat} of=${run} />
    <${Stat} label="Duration" value=${duration(took)} used=${took / limits.seconds}>
      ${limits.seconds ? `of a ${duration(limits.seconds)} budget` : run.ended === null ? "up to its last step" : counted(run.runs.length - 1, "child run")}
    <//>
  </dl>`;
}

/** A list that shows its first few items until asked for the rest. */
function Shortlist({ limit, children }) {
  const [all, setAll] = useState(false);
  const long = children.length > limit + 1;
  return html`<ol class="list">${long && !all ? children.slice(0, limit) : children}</ol>
    ${long && html`<button class="link more" onClick=${() => setAll(!all)}>${all ? "Show fewer" : `Show all ${children.length}`}</button>`}`;
}

function Findings({ run, waterfall }) {
  const names = new Map(run.runs.map((each) => [each.id, each.name]));
  const item = (finding) =>
    html`<li class="finding">
      <${Pin} finding=${finding} />
      <div>
        <h3>${words(finding.kind)}</h3>
        ${waterfall.has(finding.step) &&
        html`<button class="link" onClick=${() => waterfall.reveal(finding.step)}>
          iteration ${finding.began}${finding.run !== run.id && html` of <bdi>${names.get(finding.run)}</bdi>`}
        </button>`}
        ${finding.count > 1 && html`<span class="note">${counted(finding.count, "time")}</span>`}
        ${finding.wasted && html`<span class="wasted">${finding.wasted.text} wasted</span>`}
      </div>
      <p>${finding.message}</p>
    </li>`;
  return html`<${Card} title="Findings">
    ${run.findings.length
      ? html`<${Shortlist} limit=${SHOWN_FINDINGS}>${run.findings.map(item)}<//>`
      : html`<${Empty} title=${run.ended ? "Nothing to fix" : "Nothing so far"}>
          Loops, oversized results, cache breaks and budget warnings would be listed here.
        <//>`}
  <//>`;
}

function Shares({ run: { shares, cost, ended } }) {
  const item = ({ source, tool, cost: part }) =>
    html`<li class="share">
      <span class="clip">${tool ? html`Results of <code><bdi>${tool}</bdi></code>` : SOURCES[source].label}</span>
      <${Meter} share=${part.usd / shares[0].cost.usd} color=${SOURCES[source].color} />
      <span class="number note">${percent(part.usd / cost.usd)}</span>
      <span class="number"><${Amount} of=${part} /></span>
    </li>`;
  let why = cost.usd ? "Its calls carry no record of what was in their context." : "None of its calls has a cost to split.";
  if (ended === null) why = "The cost is split when the run ends.";
  return html`<${Card} title="Where the money went" note="counting every call that carried it">
    ${shares.some((share) => share.source !== "other")
      ? html`<${Shortlist} limit=${SHOWN_SHARES}>${shares.map(item)}<//>`
      : html`<${Empty} title="No split to show">${why}<//>`}
  <//>`;
}

/** Context and cost by iteration. Each child run has a context of its own, so one is shown at a time. */
function RunCharts({ run, waterfall }) {
  const [chosen, choose] = useState(null);
  const byRun = useMemo(() => Map.groupBy(waterfall.steps, (step) => step.run), [waterfall.steps]);
  const choices = run.runs.filter((each) => byRun.has(each.id));
  const shown = choices.find((each) => each.id === chosen) ?? choices[0];
  const steps = byRun.get(shown.id);
  const shared = {
    pins: run.findings
      .filter((finding) => finding.run === shown.id)
      .slice(0, MAX_PINS)
      .map((finding) => ({ label: finding.number, at: steps.findIndex((step) => step.key === finding.step) }))
      .filter((pin) => pin.at >= 0),
    xLabel: (at) => steps[at]?.number ?? "",
    onPick: (at) => waterfall.reveal(steps[at].key),
  };
  const tipTitle = (step) =>
    html`<strong>Iteration ${step.number}</strong>
      ${waterfall.pins.get(step.key)?.map((finding) => html`<div><${Pin} finding=${finding} />${words(finding.kind)}</div>`)}`;
  return html`${(choices.length > 1 || shown.id !== run.id) &&
    html`<label class="chooser">Chart the iterations of
      <select value=${shown.id} onChange=${(event) => choose(event.target.value)}>
        ${choices.map(({ id, name }) => html`<option value=${id}>${name} (${counted(byRun.get(id).length, "iteration")})</option>`)}
      </select>
    </label>`}
    <div class="columns">
      <${ContextChart} steps=${steps} budget=${shown.limits.context_tokens ?? run.limits.context_tokens} tipTitle=${tipTitle} ...${shared} />
      <${CostChart} steps=${steps} tipTitle=${tipTitle} ...${shared} />
    </div>`;
}

function ContextChart({ steps, budget, tipTitle, ...chart }) {
  const series = useMemo(() => {
    const all = Object.entries(SOURCES).map(([source, look]) => ({ ...look, values: steps.map((step) => step.parts[source] ?? 0) }));
    all.at(-1).values = steps.map((step) => step.context - sum(Object.values(step.parts)) + (step.parts.other ?? 0));
    const used = all.filter(({ values }) => values.some(Boolean));
    return used.length ? used : all.slice(-1);
  }, [steps]);
  const peak = largest(steps.map((step) => step.context));
  const limits = [
    { name: "budget", value: budget, color: "--warn" },
    { name: "window", value: steps.find((step) => step.context === peak).window, color: "--bad" },
  ].filter((limit) => limit.value);
  const lines = limits
    .filter(({ value }) => value <= peak * LIMIT_IN_SIGHT)
    .map((limit) => ({ ...limit, label: `${words(limit.name)}, ${compact(limit.value)}` }));
  const against = limits.map(({ name, value }) => `${percent(peak / value)} of the ${compact(value)} ${name}`);
  const tip = (at) =>
    html`${tipTitle(steps[at])}
      ${series.toReversed().map(({ values, ...look }) => html`<${TipLine} ...${look}>${whole(values[at])}<//>`)}
      <${TipLine} label="Context">${whole(steps[at].context)}<//>`;
  return html`<${Card} title="Context growth" note=${against.length ? `tokens; peaks at ${against.join(", ")}` : "tokens"}>
    <${Chart} ...${chart} label="Context by iteration" series=${series} lines=${lines} yLabel=${compact} tip=${tip} />
  <//>`;
}

function CostChart({ steps, tipTitle, ...chart }) {
  const series = useMemo(() => [{ label: "Cost of the call", color: "--accent", values: steps.map((step) => step.cost.usd) }], [steps]);
  const tip = (at) => {
    const { cost, tokens } = steps[at];
    return html`${tipTitle(steps[at])}
      <${TipLine} label="Fresh input">${whole(tokens.input)}<//>
      <${TipLine} label="Cache read">${whole(tokens.cacheRead)}<//>
      <${TipLine} label="Cache write">${whole(tokens.cacheWrite)}<//>
      <${TipLine} label="Output">${whole(tokens.output)}<//>
      <${TipLine} label="Cost"><${Amount} of=${cost} /><//>`;
  };
  return html`<${Card} title="Cost per iteration">
    <${Chart}
      ...${chart} label="Cost by iteration" series=${series} yLabel=${dollarTick} tip=${tip}
      unsure=${steps.map(({ cost }) => (cost.basis === "estimated" ? cost.usd : 0))}
      unknown=${steps.map(({ cost }) => cost.basis === "incomplete")}
    />
  <//>`;
}
