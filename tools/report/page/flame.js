// The flame graph. A node is the sites that share their outermost `depth` functions.
const ROW_HEIGHT = 20;

const flameRoot = (sites, weight) =>
  ({label: 'all', depth: 0, parent: null, sites, bytes: sum(sites, weight)});

// Made on demand: of the nodes of ten thousand stacks, few are wide enough to draw.
function childrenOf(node, weight) {
  const children = new Map();
  for (const site of node.sites) {
    const frame = site.frames[site.frames.length - 1 - node.depth];
    if (!frame) continue;
    const {label, module} = frame;
    if (!children.has(label)) {
      children.set(label,
        {label, module, depth: node.depth + 1, parent: node, sites: [], bytes: 0});
    }
    children.get(label).sites.push(site);
    children.get(label).bytes += weight(site);
  }
  return [...children.values()].sort((a, b) => b.bytes - a.bytes);
}

// One family of colours for each module, and one shade for each function.
function hueOf(node) {
  const hash = [...node.label]
    .reduce((value, letter) => (value * 31 + letter.charCodeAt(0)) % 997, 0);
  return (12 + 67 * node.module + hash % 24) % 360;
}

function drawFlame(focus, weight, zoomTo) {
  const container = byId('flame');
  const narrowest = 2 / container.clientWidth;
  const boxes = document.createDocumentFragment();
  let root = focus;
  while (root.parent) root = root.parent;
  let rows = 0;

  function addBox(node, left, width, isAbove) {
    const share = (100 * node.bytes / root.bytes).toFixed(1);
    const box = html('div', {
      class: isAbove ? 'above' : '',
      onclick() {
        hideTip();
        zoomTo(node);
      },
      onmousemove: event => showTip(event,
        `${node.label}\n${bytes(node.bytes)} (${share}%) at ${plural(node.sites.length, 'site')}`),
      onmouseleave: hideTip,
    }, width > 12 * narrowest ? node.label : '');
    box.style.cssText = `left:${100 * left}%;width:${100 * width}%;` +
      `top:${node.depth * ROW_HEIGHT}px;--hue:${node.parent ? hueOf(node) : 0}`;
    boxes.append(box);
    rows = Math.max(rows, node.depth + 1);
  }
  function addTree(node, left) {
    const width = node.bytes / focus.bytes;
    if (width < narrowest) return;
    addBox(node, left, width, node === root);
    for (const child of childrenOf(node, weight)) {
      addTree(child, left);
      left += child.bytes / focus.bytes;
    }
  }

  for (let node = focus.parent; node; node = node.parent) addBox(node, 0, 1, true);
  if (focus.bytes > 0) addTree(focus, 0);
  container.style.height = `${rows * ROW_HEIGHT}px`;
  container.replaceChildren(boxes);
}

