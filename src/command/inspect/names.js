// Shortens the names of nodes. Those of one model differ in their numbers and at their ends, so
// these go last: "/encoder/layer.11/attention/self/query/MatMul" becomes "…layer.11/…query/MatMul".

// The longest form of `name` that `fits`, or else the shortest.
function shorten(name, fits) {
  const words = name.split(/(?<=[/._:\s])(?=[^\d/._:\s])/);
  const form = () => words.join("").replace(/…+/g, "…");
  const dropPlain = (word) => (/\d/.test(word) ? word : "…");
  const keepNumber = (word) => word.replace(/^\D{2,}(?=\d)/, "…");
  for (const [cut, spared] of [[dropPlain, 2], [keepNumber, 2], [dropPlain, 1], [keepNumber, 0]]) {
    for (let at = 0; at < words.length - spared && !fits(form()); at++) words[at] = cut(words[at]);
  }
  return form();
}

// Gives each cell with a name as much of it as there is room for.
function fitNames() {
  const ruler = html("canvas").getContext("2d");
  const { fontSize, fontFamily } = getComputedStyle(document.body);
  ruler.font = `${fontSize} ${fontFamily}`;
  // All are measured before any is changed, so that the page is laid out once.
  const cells = [...document.querySelectorAll(".name")].map((cell) => [cell, cell.clientWidth]);
  for (const [cell, width] of cells) {
    cell.firstChild.textContent = shorten(cell.title, (text) => ruler.measureText(text).width < width);
  }
}
