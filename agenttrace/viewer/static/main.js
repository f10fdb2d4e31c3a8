const data = JSON.parse(document.getElementById("data").textContent);
preact.render(html`<${Frame}><${RunPage} run=${data.run} /><//>`, document.getElementById("app"));
