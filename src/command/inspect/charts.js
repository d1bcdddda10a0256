// The two charts, which have the steps along one shared axis.

const MARGIN = { left: 58, right: 4, top: 12, bottom: 20 };

// The steps that the charts are zoomed to.
let shown = steps;

const firstShown = () => shown[0]?.index ?? 0;
const stepWidth = (chart) => (chart.clientWidth - MARGIN.left - MARGIN.right) / Math.max(shown.length, 1);
const stepEdge = (chart, index) => MARGIN.left + (index - firstShown()) * stepWidth(chart);

function stepAt(chart, event) {
  const x = event.clientX - chart.getBoundingClientRect().left;
  return shown[clamp(Math.floor((x - MARGIN.left) / stepWidth(chart)), 0, shown.length - 1)];
}

function decimalTick(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

const binaryTick = (least) => 2 ** Math.ceil(Math.log2(Math.max(least, 1)));

// Draws the axes for amounts up to `top`, then what `marks(x, y)` gives.
function drawChart(id, top, tick, label, marks) {
  const chart = byId(id);
  const [left, bottom] = [MARGIN.left, chart.clientHeight - MARGIN.bottom];
  const x = (index) => clamp(stepEdge(chart, index), left, chart.clientWidth - MARGIN.right);
  const y = (amount) => bottom - (amount / (top || 1)) * (bottom - MARGIN.top);
  const axes = [];
  for (let line = 0; line <= (top && top / tick(top / 5)); line++) {
    const amount = line && line * tick(top / 5);
    axes.push(svg("line", { class: "grid", x1: left, x2: x(steps.length), y1: y(amount), y2: y(amount) }));
    axes.push(svg("text", { x: left - 6, y: y(amount) + 4, "text-anchor": "end" }, line ? label(amount) : "0"));
  }
  const interval = decimalTick(Math.max(1, 50 / stepWidth(chart)));
  for (const { index } of shown.filter((step) => step.index % interval === 0)) {
    axes.push(svg("text", { x: x(index + 0.5), y: bottom + 14, "text-anchor": "middle" }, `${index}`));
  }
  const cursor = svg("rect", { class: "cursor", y: MARGIN.top, height: bottom - MARGIN.top, width: 0 });
  refill(id, [axes, marks(x, y), cursor]);
}

function drawTimes() {
  drawChart("times", most(shown.map((step) => step.seconds ?? 0)), decimalTick, showTime, (x, y) =>
    shown.map(({ index, seconds, family }) => {
      const width = Math.max(x(index + 0.9) - x(index + 0.1), 1);
      const height = seconds ? Math.max(y(0) - y(seconds), 1) : 0;
      const place = { x: x(index + 0.1), y: y(0) - height, width, height };
      return svg("rect", { ...place, fill: family.colour, "data-step": index });
    }),
  );
}

function drawArena() {
  drawChart("arena", info.arena_bytes, binaryTick, showBytes, (x, y) => {
    const box = (first, last, { offset, bytes }, attributes) => {
      const gap = stepWidth(byId("arena")) > 6 ? 1 : 0;
      const [width, height] = [Math.max(x(last + 1) - x(first) - gap, 0), Math.max(y(0) - y(bytes) - gap, 0.5)];
      return svg("rect", { x: x(first), y: y(offset + bytes), width, height, ...attributes });
    };
    const scratch = shown.filter((step) => step.scratch.bytes);
    const outline = shown.map(({ index, inUse }) => `${x(index)},${y(inUse)} ${x(index + 1)},${y(inUse)}`);
    return [
      ...scratch.map((step) => box(step.index, step.index, step.scratch, { class: "scratch" })),
      ...tenants.map((tensor) =>
        box(tensor.first, tensor.last, tensor, { class: "tenant", fill: steps[tensor.first].family.colour }),
      ),
      svg("polyline", { class: "total", points: outline.join(" ") }),
    ];
  });
}

// Marks a step in both charts, or all from it to another.
function moveCursors(step, other = step) {
  for (const cursor of document.querySelectorAll(".cursor")) {
    const chart = cursor.ownerSVGElement;
    const marked = shown.includes(step) ? between(step, other) : [];
    const width = marked.length && Math.max(marked.length * stepWidth(chart), 3);
    const middle = marked.length && stepEdge(chart, marked[0].index + marked.length / 2);
    filled(cursor, { x: middle - width / 2, width }, []);
  }
}

function showTip(step, { clientX, clientY }) {
  const tip = byId("tip");
  tip.hidden = !step;
  if (!step) return;
  const figures = [showTime(step.seconds) || "not timed", `${showBytes(step.inUse)} of the arena in use`];
  const lines = [html("b", {}, `${step.index}  ${step.name}`), step.kernel, figures.join(" · ")];
  refill("tip", lines.map((line) => html("div", {}, line)));
  tip.style.left = "0";
  tip.style.left = `${clamp(clientX + 14, 0, innerWidth - tip.offsetWidth - 24)}px`;
  tip.style.top = `${clientY + 14}px`;
}
