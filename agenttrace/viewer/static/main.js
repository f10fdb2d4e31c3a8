// A file holds its run. A served page names its ledger, and asks the server for the rest.

const { run, ledger } = JSON.parse(document.getElementById("data").textContent);
const Page = run ? RunPage : location.pathname === "/run" ? LiveRun : Overview;
preact.render(
  html`<${Frame} ledger=${ledger}><${Page} run=${run} /><//>`,
  document.getElementById("app"),
);
