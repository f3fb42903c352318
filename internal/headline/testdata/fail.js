// Fails in the way that its argument names.
function settings() {
  return require("fs").readFileSync("/absent");
}

function total(order) {
  return order.total;
}

const way = process.argv[2];
const kept = [];
while (way === "heap") {
  kept.push(new Array(10000).fill(way));
}
if (way === "null") {
  total(null);
}
try {
  settings();
} catch (cause) {
  throw new Error("no settings", { cause });
}
