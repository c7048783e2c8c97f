// Views describe elements with `h`, and `render` changes only what differs, so focus, selection and scrolling survive
// a refresh. A string only ever becomes a text node.

const SVG = "http://www.w3.org/2000/svg";
const LIVE = new Set(["value", "checked", "indeterminate", "selected"]); // properties that the user changes too
const described = new WeakMap();

class View {
  constructor(tag, props, children) {
    Object.assign(this, { tag, props, children });
  }
}

/** h("a.button.small", {href}, ...children). The properties are optional; `key` identifies an item in a list. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new View(tag, props, children);
}

export function render(parent, ...children) {
  const old = [...parent.childNodes];
  const keyOf = (node) => described.get(node)?.props.key;
  const keyed = new Map(old.map((node) => [keyOf(node), node]));
  const unkeyed = old.filter((node) => keyOf(node) === undefined);
  let place = 0;
  const nodes = children.flat(Infinity).map((child) => {
    const key = child?.props?.key;
    const node = key === undefined ? unkeyed[place++] : keyed.get(key);
    keyed.delete(key);
    return child instanceof View ? element(parent, node, child) : text(node, child);
  });
  const kept = new Set(nodes);
  for (const node of old) if (!kept.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function text(node, value) {
  const data = value === false ? "" : String(value ?? ""); // an absent child keeps its place among its siblings
  if (!(node instanceof Text)) return new Text(data);
  if (node.data !== data) node.data = data;
  return node;
}

function element(parent, node, view) {
  const { tag, props } = view;
  if (described.get(node)?.tag !== tag) {
    node =
      tag === "svg" || parent instanceof SVGElement ? document.createElementNS(SVG, tag) : document.createElement(tag);
  }
  const before = described.get(node)?.props ?? {};
  described.set(node, view);
  if (!tag.includes("-")) render(node, view.children); // a custom element looks after its own
  for (const name in { ...before, ...props }) {
    if (name !== "key" && (LIVE.has(name) || props[name] !== before[name])) set(node, name, props[name]);
  }
  return node;
}

function set(node, name, value) {
  if (name.startsWith("on")) node[name] = value || null;
  else if (name === "style") for (const property in value) node.style.setProperty(property, value[property]);
  else if (name === "value" && node === document.activeElement)
    return; // someone is typing
  else if (LIVE.has(name)) node[name] = value ?? "";
  else if (value == null || (value === false && !name.startsWith("aria-"))) node.removeAttribute(name);
  else node.setAttribute(name, value);
}
