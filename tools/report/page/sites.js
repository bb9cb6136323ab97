// The table of sites, and the choice of what it and the flame graph show.
const PAGE_ROWS = 25;
const rate = value => value > 0 ? bytes(value) : '';
const sizeIfAny = value => value ? bytes(value) : '';

const MEASURES = [{
  name: 'Lost',
  meaning: 'Nothing points to this memory.',
  weight: site => site.lost.bytes,
  headings: ['Lost', 'Blocks', 'An hour', 'Indirect', 'Doubtful'],
  cells: ({lost}) => [bytes(lost.bytes), count(lost.blocks), rate(lost.bytes_per_hour),
    sizeIfAny(lost.indirect_bytes), sizeIfAny(lost.doubtful_bytes)],
}, {
  name: 'Growing',
  meaning: 'The program still points to this memory, so gleaner cannot remove it.',
  weight: site => site.reachable.grown_bytes,
  headings: ['Grown by', 'Now', 'Blocks', 'An hour'],
  cells: ({reachable}) => [bytes(reachable.grown_bytes), bytes(reachable.bytes),
    count(reachable.blocks), rate(reachable.bytes_per_hour)],
}];

// The innermost frames are mostly wrappers of malloc, which say nothing about a site.
const isWrapper = frame => /alloc|^operator new|^(\S+ )?(std|__gnu_cxx)::/.test(frame.label);

function stackView(frames, open) {
  const start = Math.max(0, frames.findIndex(frame => !isWrapper(frame)));
  const summary = frames.slice(start, start + 8).map(frame => frame.label).join(' ← ');
  const line = frame => html('li', {}, frame.label, ' ',
    html('span', {class: 'muted'}, frame.place, frame.inlined ? ' (inlined)' : ''));
  const details = html('details', {}, html('summary', {}, summary || '(no call stack)'),
    html('ol', {}, ...frames.map(line)));
  details.open = open;
  return details;
}

function drawSites(sites, measure, rows = PAGE_ROWS) {
  const container = byId('sites');
  const cells = (site, index) => [...measure.cells(site), stackView(site.frames, index === 0)];
  container.replaceChildren(sites.length
    ? table([...measure.headings, 'Allocated by'], sites.slice(0, rows).map(cells)) : '');
  if (sites.length <= rows) return;
  container.append(html('button', {onclick: () => drawSites(sites, measure, rows * 4)},
    `Show more of the ${count(sites.length)} sites`));
}

function drawStacks(measure) {
  const wanted = byId('filter').value.trim().toLowerCase();
  const matching = new Set(report.frames.filter(frame =>
    `${frame.label} ${frame.place}`.toLowerCase().includes(wanted)));
  const sites = report.sites
    .filter(site => measure.weight(site) > 0)
    .filter(site => !wanted || site.frames.some(frame => matching.has(frame)))
    .sort((a, b) => measure.weight(b) - measure.weight(a));

  byId('measures').replaceChildren(...MEASURES.map(other => html('button',
    {'aria-pressed': other === measure, onclick: () => drawStacks(other)},
    `${other.name} ${bytes(sum(report.sites, other.weight))}`)));
  byId('filter').oninput = () => drawStacks(measure);
  byId('meaning').textContent = sites.length
    ? `${bytes(sum(sites, measure.weight))} at ${plural(sites.length, 'site')}. ${measure.meaning}`
    : `No ${measure.name.toLowerCase()} site ${wanted ? 'matches' : 'to show'}.`;
  byId('flame-help').hidden = !sites.length;

  function zoomTo(node) {
    drawFlame(node, measure.weight, zoomTo);
    drawSites(node.sites, measure);
  }
  zoomTo(flameRoot(sites, measure.weight));
}

