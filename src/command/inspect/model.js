// The compilation info, what follows from it, and the means to show it. Text from a model enters
// the page only through `append`, which never reads markup.

const info = JSON.parse(document.getElementById("info").textContent);
const { steps, tensors } = info;

// The first family whose pattern a kernel's name matches is its own.
const FAMILIES = [
  { name: "reference", pattern: /^reference/, colour: "#d1403f" },
  { name: "convolution", pattern: /^conv/, colour: "#2f7ed8" },
  { name: "product", pattern: /matmul/, colour: "#e8961e" },
  { name: "attention, recurrent", pattern: /attention|lstm|gru|rnn|recurrent/i, colour: "#a05fc9" },
  { name: "norm, pool, reduce", pattern: /norm|pool|reduce|softmax/i, colour: "#1fa187" },
  { name: "elementwise", pattern: /map|scalar|cast/, colour: "#94a83a" },
  { name: "copy", pattern: /copy|gather|swap/, colour: "#d678a8" },
  { name: "other", pattern: /^/, colour: "#8a6f5a" },
];

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const clamp = (number, low, high) => Math.max(low, Math.min(number, high));
const between = (a, b) => steps.slice(Math.min(a.index, b.index), Math.max(a.index, b.index) + 1);
const most = (numbers) => numbers.reduce((largest, number) => Math.max(largest, number), 0);

for (const tensor of tensors) Object.assign(tensor, { writers: [], readers: [] });
steps.forEach((step, index) => {
  step.index = index;
  step.family = FAMILIES.find((family) => family.pattern.test(step.kernel));
  step.reads = [...new Set(step.inputs)].map((tensor) => tensors[tensor]);
  step.writes = [...new Set(step.outputs)].map((tensor) => tensors[tensor]);
  step.inUse = step.scratch.bytes;
  for (const tensor of step.reads) tensor.readers.push(index);
  for (const tensor of step.writes) tensor.writers.push(index);
});

const tenants = tensors.filter((tensor) => tensor.allocation === "arena" && tensor.writers.length);
for (const tensor of tenants) {
  tensor.first = tensor.writers[0];
  tensor.last = most([...tensor.writers, ...tensor.readers]);
  for (let index = tensor.first; index <= tensor.last; index++) steps[index].inUse += tensor.bytes;
}

const totalTime = sum(steps.map((step) => step.seconds ?? 0));
const longestTime = most(steps.map((step) => step.seconds ?? 0));
const hasStages = steps.some((step) => step.stage > 0);

function inUnits(amount, base, units) {
  const power = amount > 0 ? Math.floor(Math.log(amount) / Math.log(base) + 1e-9) : 0;
  const unit = clamp(power, 0, units.length - 1);
  return `${Number((amount / base ** unit).toPrecision(amount / base ** unit < 1000 ? 3 : 4))} ${units[unit]}`;
}

const showBytes = (bytes) => inUnits(bytes, 1024, ["B", "KiB", "MiB", "GiB"]);
const showTime = (time) => (time === null ? "" : inUnits(time * 1e9, 1000, ["ns", "µs", "ms", "s"]));
const showShare = (time) => `${((100 * time) / (totalTime || 1)).toFixed(1)}%`;
const showType = ({ type, shape }) => `${type}[${shape?.map((size) => size ?? "?").join(", ") ?? "…"}]`;

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(byId("rails").namespaceURI, tag), attributes, children);

function refill(id, children) {
  byId(id).replaceChildren();
  filled(byId(id), {}, children);
}

const swatch = ({ colour }) => html("i", { class: "swatch", style: `background: ${colour}` });
const nameCell = (name) => html("span", { class: "name", title: name }, html("bdi", { dir: "ltr" }, name));
const bar = (share, { colour }) =>
  html("div", { class: "bar", style: `width: ${100 * (share || 0)}%; background: ${colour}` });
