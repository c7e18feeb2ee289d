// Describing elements, and bringing the document in line with a description without losing focus,
// scroll positions or typed text. A string only ever becomes a text node.

/**
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Props
 * @typedef {{ tag: string, props: Props, children: Child[] }} Spec
 * @typedef {Spec | string | number | false | null | undefined | Child[]} Child
 */

const SVG_TAGS = new Set(["svg", "g", "path", "rect", "title"]);
/** Characters that reorder or hide text. The two joiners, which scripts and emoji need, are not among them. */
const DECEPTIVE = /(?![\t\n\r]|\u200c|\u200d)[\p{Cc}\p{Cf}]/gu;

/** @type {WeakMap<Node, Spec>} */
const specs = new WeakMap();

/**
 * @param {string} selector A tag with its classes, such as `p.soft`.
 * @param {Props} [props] Attributes, `on…` handlers, and a `key` that is unique among its siblings.
 * @param {...Child} children
 * @returns {Spec}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, props: { ...props, class: [...classes, props.class].filter(Boolean).join(" ") || null }, children };
}

/** @param {string} text */
export function visible(text) {
  return text.replace(DECEPTIVE, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/**
 * @param {Child} child
 * @returns {(Spec | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (typeof child === "string" || typeof child === "number") return [visible(String(child))];
  return child ? [child] : [];
}

/** @param {Spec | string | undefined} spec */
function identity(spec) {
  return typeof spec === "object" ? `${spec.tag} ${spec.props.key ?? String(spec.props.class).split(" ")[0]}` : "";
}

/**
 * @param {Element} parent
 * @param {Child} content
 */
export function render(parent, content) {
  const wanted = flatten(content);
  const reusable = Map.groupBy(parent.childNodes, (node) => identity(specs.get(node)));
  const nodes = wanted.map((spec) => update(reusable.get(identity(spec))?.shift(), spec));
  // Leftovers go first, so that no node that stays has to move: moving one takes its focus away.
  for (const node of [...reusable.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {string} tag */
function create(tag) {
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

/**
 * @param {ChildNode | undefined} node
 * @param {Spec | string} spec
 */
function update(node, spec) {
  if (typeof spec === "string") {
    if (node && node.nodeValue !== spec) node.nodeValue = spec;
    return node ?? document.createTextNode(spec);
  }
  const element = node instanceof Element ? node : create(spec.tag);
  const before = specs.get(element)?.props ?? {};
  specs.set(element, spec);
  render(element, spec.children);
  for (const name of Object.keys({ ...before, ...spec.props })) {
    const value = spec.props[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on") || name === "value") Reflect.set(element, name, value ?? null);
    else if (value === false || value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : visible(String(value)));
  }
  return element;
}
