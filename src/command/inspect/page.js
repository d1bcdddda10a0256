// The figures, the rankings and the details, and what the pointer and the keys do.

const RANKED = 8;
let chosen;
let matches = [];

const pairs = (entries) =>
  entries.filter(([, value]) => value).map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]);

function drawHeader() {
  document.title = `${info.model} · odla inspect`;
  refill("model", [info.model]);
  const off = ["fusing", "optimize_data"].filter((option) => !info[option]).map((option) => `${option} off`);
  const threads = `${info.threads} thread${info.threads === 1 ? "" : "s"}`;
  const stages = hasStages ? [`${steps.at(-1).stage + 1} stages`] : [];
  const onHost = steps.filter((step) => step.device === "cpu").length;
  const device = info.device === "cpu" ? [] : [info.device, info.precision, `${onHost} of the steps on the CPU`];
  refill("build", [[`odla-rs ${info.library}`, ...device, info.isa, threads, ...stages, ...off].join(" · ")]);
  const figures = [
    ["Steps", `${steps.length}`],
    ["Time in steps", showTime(totalTime)],
    ["Arena", showBytes(info.arena_bytes)],
    ["Weights", showBytes(info.weight_bytes)],
  ];
  refill("figures", pairs(figures).map((pair) => html("div", {}, pair)));
  const present = FAMILIES.filter((family) => steps.some((step) => step.family === family));
  refill("legend", present.map((family) => html("span", {}, swatch(family), family.name)));
}

function drawRanking(id, entries) {
  const ranked = entries.filter((entry) => entry.seconds).sort((a, b) => b.seconds - a.seconds);
  const line = ({ label, seconds, family, act }) => {
    const figures = [showTime(seconds), showShare(seconds)].map((text) => html("span", { class: "number" }, text));
    const button = html("button", {}, label(), html("div", {}, bar(seconds / ranked[0].seconds, family)), figures);
    button.addEventListener("click", act);
    return button;
  };
  refill(id, ranked.slice(0, RANKED).map(line));
}

function drawRankings() {
  // What follows a "+" was fused into the kernel.
  const kernels = new Map();
  for (const step of steps) {
    const name = step.kernel.split("+")[0];
    if (!kernels.has(name)) kernels.set(name, []);
    kernels.get(name).push(step);
  }
  const kernel = ([name, own]) => ({
    label: () => html("span", {}, name, html("span", { class: "quiet" }, ` × ${own.length}`)),
    seconds: sum(own.map((step) => step.seconds ?? 0)),
    family: own[0].family,
    act: () => search((byId("search").value = name)),
  });
  const numbered = ({ index, name }) => html("div", { class: "numbered" }, html("b", {}, `${index}`), nameCell(name));
  drawRanking("kernels", [...kernels].map(kernel));
  drawRanking("slowest", steps.map((step) => ({ ...step, label: () => numbered(step), act: () => goTo(step) })));
}

function tensorItem(tensor, others, word) {
  const offset = tensor.offset === null ? "" : ` at ${tensor.offset.toLocaleString("en")}`;
  const facts = [tensor.bytes === null ? "" : showBytes(tensor.bytes), tensor.allocation + offset, tensor.name];
  const link = (index) => html("button", { "data-step": index }, `${word} step ${index}`);
  const lines = [showType(tensor), html("div", { class: "quiet" }, facts.filter(Boolean).join(" · "))];
  return html("li", {}, lines, others.map(link));
}

function drawDetails(step) {
  const { seconds, calls, flops, scratch } = step;
  const facts = pairs([
    ["Step", `${step.index}${step.within === null ? "" : `, inside step ${step.within}`}`],
    ["Kernel", step.kernel],
    ["Device", info.device !== "cpu" && step.device],
    ["Blocks", Object.entries(step.blocks).map((entry) => entry.join(" ")).join(", ")],
    ["Time", seconds && `${showTime(seconds)} · ${showShare(seconds)}${calls > 1 ? ` · ${calls} calls` : ""}`],
    ["Speed", seconds && flops && `${((flops * calls) / seconds / 1e9).toFixed(1)} GFLOP/s`],
    ["Stage", hasStages && `${step.stage}`],
    ["Cores", step.cores.join(", ")],
    ["Arena", `${showBytes(step.inUse)} in use${scratch.bytes ? `, ${showBytes(scratch.bytes)} as scratch` : ""}`],
  ]);
  const section = (title, items) => (items.length ? [html("h3", {}, title), html("ul", {}, items)] : []);
  refill("details", [
    html("h2", {}, swatch(step.family), html("bdi", {}, step.name)),
    html("dl", {}, facts.flat()),
    section("Reads", step.reads.map((tensor) => tensorItem(tensor, tensor.writers, "from"))),
    section("Writes", step.writes.map((tensor) => tensorItem(tensor, tensor.readers, "to"))),
    section("Fused nodes", step.fused.map((name) => html("li", {}, name))),
  ]);
}

function choose(step) {
  for (const element of document.querySelectorAll(".chosen")) element.classList.remove("chosen");
  chosen = step;
  for (const element of [step.row, ...[...step.reads, ...step.writes].map((tensor) => tensor.rail)]) {
    element?.classList.add("chosen");
  }
  drawDetails(step);
  moveCursors(step);
}

function goTo(step, block = "center") {
  if (!step) return;
  choose(step);
  step.row.scrollIntoView({ block });
  // On a narrow window the details are below the graph.
  byId("details").scrollIntoView({ block: "nearest" });
}

function search(text) {
  const wanted = text.trim().toLowerCase();
  const has = (step) => [step.name, step.kernel, ...step.fused].some((name) => name.toLowerCase().includes(wanted));
  matches = steps.filter(has);
  const found = new Set(matches);
  for (const element of document.querySelectorAll("#rows [data-step], #times [data-step]")) {
    element.classList.toggle("faded", !found.has(steps[element.dataset.step]));
  }
  refill("matches", [wanted && `${matches.length} found${matches.length ? ", Enter for the next" : ""}`]);
}

function drawCharts(range) {
  shown = range;
  byId("zoom").disabled = shown.length === steps.length;
  refill("zoom", [byId("zoom").disabled ? "Drag to zoom" : "Show all steps"]);
  drawTimes();
  drawArena();
  moveCursors(chosen);
  search(byId("search").value);
}

// A click goes to a step, and a drag zooms.
function listenToChart(chart) {
  let press;
  chart.addEventListener("pointerdown", (event) => {
    press = { x: event.clientX, step: stepAt(chart, event) };
    chart.setPointerCapture(event.pointerId);
  });
  chart.addEventListener("pointermove", (event) => {
    showTip(stepAt(chart, event), event);
    moveCursors(stepAt(chart, event), press?.step);
  });
  chart.addEventListener("pointerup", (event) => {
    if (press?.step && Math.abs(event.clientX - press.x) > 5) drawCharts(between(press.step, stepAt(chart, event)));
    else goTo(press?.step);
    press = undefined;
  });
  chart.addEventListener("pointerleave", (event) => {
    press = undefined;
    showTip(undefined, event);
    moveCursors(chosen);
  });
}

function listen() {
  [byId("times"), byId("arena")].forEach(listenToChart);
  byId("zoom").addEventListener("click", () => drawCharts(steps));
  byId("inside").addEventListener("click", ({ target }) => {
    goTo(steps[target.closest("[data-step]")?.dataset.step], "nearest");
  });
  byId("graph").addEventListener("keydown", (event) => {
    const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!by) return;
    event.preventDefault();
    goTo(steps[chosen?.index + by], "nearest");
  });
  byId("search").addEventListener("input", ({ target }) => search(target.value));
  byId("search").addEventListener("keydown", ({ key }) => {
    if (key === "Enter") goTo(matches.find((step) => step.index > chosen.index) ?? matches[0]);
  });
  addEventListener("resize", () => {
    drawCharts(shown);
    fitNames();
  });
}

drawHeader();
drawRankings();
drawGraph();
drawCharts(steps);
fitNames();
listen();
if (steps.length) choose(steps.find((step) => step.seconds === longestTime) ?? steps[0]);
