// The report, and the means to show it. Its text reaches the page only as text nodes.
const byId = id => document.getElementById(id);
const report = JSON.parse(byId('data').textContent);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith('on')) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item)), 0);
const count = number => number.toLocaleString('en-US');
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;
const baseName = path => path.slice(path.lastIndexOf('/') + 1);

// Units, each with its size, smallest first.
const SIZES = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB'].map((name, power) => [name, 1024 ** power]);
const TIMES = [['ns', 1], ['µs', 1e3], ['ms', 1e6], ['s', 1e9], ['min', 6e10], ['h', 36e11],
  ['d', 864e11]];
const unitFor = (value, units) => units.filter(([, size]) => size <= value).pop() ?? units[0];

function inUnit(value, [name, size]) {
  const scaled = value / size;
  return `${scaled >= 100 ? Math.round(scaled) : Number(scaled.toPrecision(3))} ${name}`;
}
const bytes = value => inUnit(value, unitFor(value, SIZES));
const duration = value => inUnit(value, unitFor(value, TIMES));

for (const frame of report.frames) {
  const module = frame.module < 0 ? '' : baseName(report.modules[frame.module].path) + '+';
  const address = `${module}0x${frame.offset.toString(16)}`;
  frame.label = frame.function ?? address;
  frame.place = frame.line ? `${frame.file}:${frame.line}` : frame.function ? address : '';
}
for (const entry of [...report.sites, ...report.misuse]) {
  entry.frames = entry.frames.map(id => report.frames[id]);
}

function showTip(event, text) {
  const tip = byId('tip');
  tip.textContent = text;
  tip.hidden = false;
  tip.style.left = '0';  // Near the right edge it would be measured wrapped.
  const room = document.documentElement.clientWidth - tip.offsetWidth - 8;
  const above = event.clientY + tip.offsetHeight + 24 > innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, room))}px`;
  tip.style.top = `${event.clientY + (above ? -tip.offsetHeight - 8 : 16)}px`;
}
const hideTip = () => { byId('tip').hidden = true; };

const row = (tag, cells) => html('tr', {}, ...cells.map(cell => html(tag, {}, cell)));
const table = (headings, rows) =>
  html('table', {}, row('th', headings), ...rows.map(cells => row('td', cells)));

