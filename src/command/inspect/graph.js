// The graph, drawn as a history of commits is: a row for each step, in the order in which they run,
// and beside the rows a rail for each tensor, from the step that writes it to the last that reads it.
// Unlike boxes and arrows, that stays readable for thousands of steps.

const ROW = 24;
const RAILS = { margin: 18, pitch: 14, widest: 240 };

const isWeight = (tensor) => tensor.allocation === "constant" || tensor.allocation === "packed";
const ports = (allocation) => tensors.filter((tensor) => tensor.allocation === allocation);

const rows = [
  ...ports("input").map((port) => ({ port, reads: [], writes: [port] })),
  ...steps.map((step) => ({ step, reads: step.reads.filter((t) => !isWeight(t)), writes: step.writes })),
  ...ports("output").map((port) => ({ port, reads: [port], writes: [] })),
];

// Gives each tensor and each row a lane. A row stays in the lane of an operand that it is last to read.
function assignLanes() {
  rows.forEach((row, at) => [...row.reads, ...row.writes].forEach((tensor) => (tensor.lastRow = at)));
  const lanes = [];
  const freeLane = () => (lanes.includes(null) ? lanes.indexOf(null) : lanes.length);
  rows.forEach((row, at) => {
    const ending = row.reads.filter((tensor) => tensor.lastRow === at && "lane" in tensor);
    for (const tensor of ending) lanes[tensor.lane] = null;
    const freed = ending.map((tensor) => tensor.lane).sort((a, b) => a - b);
    for (const tensor of row.writes.filter((tensor) => !("lane" in tensor))) {
      Object.assign(tensor, { lane: freed.shift() ?? freeLane(), firstRow: at, path: "" });
      lanes[tensor.lane] = tensor;
    }
    row.lane = row.writes[0]?.lane ?? freed[0] ?? freeLane();
    for (const tensor of row.writes.filter((tensor) => tensor.lastRow === at)) lanes[tensor.lane] = null;
  });
  return most(rows.map((row) => row.lane + 1).concat(lanes.length));
}

function drawRails() {
  const lanes = assignLanes();
  const pitch = Math.min(RAILS.pitch, RAILS.widest / lanes);
  const point = (lane, at) => `${RAILS.margin + lane * pitch},${(at + 0.5) * ROW}`;
  const curve = (from, to, at) => `M${point(from, at)}C${point(from, at + 0.6)} ${point(to, at + 0.4)} ${point(to, at + 1)}`;
  rows.forEach((row, at) => {
    for (const tensor of row.reads.filter((tensor) => "lane" in tensor)) {
      tensor.path += curve(tensor.lane, row.lane, at - 1);
    }
  });
  const railed = tensors.filter((tensor) => tensor.firstRow < tensor.lastRow);
  for (const tensor of railed) {
    const { lane, firstRow, lastRow, path } = tensor;
    const isSideResult = rows[firstRow].lane !== lane && firstRow + 1 < lastRow;
    const start = isSideResult ? curve(rows[firstRow].lane, lane, firstRow) : `M${point(lane, firstRow)}`;
    tensor.rail = svg("path", { d: `${start}L${point(lane, lastRow - 1)}${path}` });
  }
  const dot = ({ step, lane }, at) => {
    const [cx, cy] = point(lane, at).split(",");
    return svg("circle", step ? { cx, cy, r: 5, fill: step.family.colour } : { cx, cy, r: 4, class: "port" });
  };
  const width = RAILS.margin + lanes * pitch;
  refill("rails", [railed.map((tensor) => tensor.rail), rows.map(dot)]);
  filled(byId("rails"), { width, height: rows.length * ROW }, []);
  byId("listing").style.setProperty("--rails", `${width}px`);
}

function portRow(port) {
  const kind = html("span", { class: "quiet" }, port.allocation);
  const type = html("span", { class: "quiet result" }, showType(port));
  return html("div", { class: "row" }, html("span"), nameCell(port.name), kind, type, html("span"), html("span"));
}

function stepRow(step) {
  const isCut = step.index > 0 && step.stage !== steps[step.index - 1].stage;
  const kinds = ["row", step.within === null ? "" : "nested", isCut ? "cut" : ""];
  const result = step.result ?? step.writes.map(showType).join(", ");
  step.row = html(
    "div",
    { class: kinds.join(" "), "data-step": step.index },
    html("span", { class: "quiet number" }, `${step.index}`),
    nameCell(step.name),
    html("span", { title: step.kernel }, step.kernel),
    html("span", { class: "quiet result", title: result }, result),
    html("span", { class: "number" }, showTime(step.seconds)),
    html("div", {}, step.seconds ? bar(step.seconds / longestTime, step.family) : ""),
  );
  return step.row;
}

function drawGraph() {
  refill("rows", rows.map(({ step, port }) => (step ? stepRow(step) : portRow(port))));
  drawRails();
}
