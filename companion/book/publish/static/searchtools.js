// In place of Sphinx's search: ranks sections, and lands on a passage with the words marked.
// The theme loads this on every page, with Sphinx's `Stemmer` and `stopwords`, and `search.py`'s index.
"use strict";

var Search = (() => {
  const WORD = /[\p{L}\p{N}]+/gu;
  const FORMULA = /(\\\(.*?\\\))/;
  const stems = new Map();
  let stemmer;

  function stem(word) {
    stemmer ??= new Stemmer();
    if (!stems.has(word)) stems.set(word, stemmer.stemWord(word.toLowerCase()));
    return stems.get(word);
  }

  const words = (text) => text.split(FORMULA).flatMap((t, i) => (i % 2 ? [] : (t.match(WORD) ?? [])));
  const matches = (word, term) => stem(word) === term || (term.length > 3 && stem(word).startsWith(term));
  const count = (list, term) => list.filter((word) => matches(word, term)).length;
  const sum = (list, value) => list.reduce((total, item) => total + value(item), 0);

  function termsOf(query) {
    const telling = words(query).filter((word) => !stopwords.has(word.toLowerCase()));
    return (telling.length ? telling : words(query)).map(stem);
  }

  // A passage earns most by defining the terms, and by having them side by side.
  function weigh(passage, terms) {
    const text = (passage.words ??= words(passage.text));
    const defined = words(passage.terms);
    const phrase = text.some((_, i) => terms.every((t, j) => text[i + j] && matches(text[i + j], t)));
    const each = (term) => Math.log1p(count(text, term)) + (3 * count(defined, term)) / (defined.length || 1);
    return (sum(terms, each) + phrase * terms.length) * (passage.code ? 0.4 : 1);
  }

  // A section earns most by its heading, and then by staying on the subject.
  function rank(section, terms) {
    const heading = words(section.heading);
    const weights = section.passages.map((passage) => weigh(passage, terms));
    const text = section.passages.flatMap((passage) => passage.words);
    if (!terms.every((term) => count(heading, term) || count(text, term))) return [];
    const best = Math.max(0, ...weights);
    const headed = (term) => Math.min(1, count(heading, term)) * (3 + 4 / heading.length);
    const score = best + sum(terms, (term) => headed(term) + Math.log1p(count(text, term)));
    const aside = section.heading === "References" || section.page === "CHANGELOG";
    const passage = section.passages[Math.max(0, weights.indexOf(best))];
    const hits = Math.min(...terms.map((term) => count(text, term)));
    return [{ section, passage, hits, anchor: best ? passage.id : section.id, score: aside ? score / 3 : score }];
  }

  // About forty words around the first match. A formula counts as one, and is never cut.
  function excerpt(text, terms) {
    const pieces = text.match(/(?:\\\(.*?\\\)|\S)+/g) ?? [];
    const first = pieces.findIndex((piece) => terms.some((term) => count(words(piece), term)));
    const start = first > 20 ? first - 12 : 0;
    const end = start + 40;
    return (start ? "… " : "") + pieces.slice(start, end).join(" ") + (end < pieces.length ? " …" : "");
  }

  function mark(element, terms) {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    const nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    for (const node of nodes.filter((node) => !node.parentElement.closest(".math, mark"))) {
      for (const found of [...node.data.matchAll(WORD)].reverse()) {
        if (!terms.some((term) => matches(found[0], term))) continue;
        const range = new Range();
        range.setStart(node, found.index);
        range.setEnd(node, found.index + found[0].length);
        range.surroundContents(document.createElement("mark"));
      }
    }
  }

  function make(tag, properties, ...children) {
    const element = Object.assign(document.createElement(tag), properties);
    element.append(...children);
    return element;
  }

  function performSearch(query) {
    const terms = termsOf(query);
    const found = terms.length ? Search.sections.flatMap((section) => rank(section, terms)) : [];
    // The page that is about the terms comes before one that only comes across them.
    const pages = Map.groupBy(found, ({ section }) => section.page);
    for (const result of found) result.score += Math.log(sum(pages.get(result.section.page), (r) => r.hits) + 1);
    const root = document.documentElement.dataset.content_root;
    const items = found.sort((a, b) => b.score - a.score).slice(0, 20).map(({ section, passage, anchor }) => {
      const href = `${root}${section.page}.html?found=${encodeURIComponent(query)}#${anchor}`;
      const name = [...new Set([section.title, section.heading])].join(" › ");
      const typeset = (text) => text.split(FORMULA).map((t, i) => (i % 2 ? make("span", { className: "math" }, t) : t));
      const context = make("p", { className: "context" }, ...typeset(excerpt(passage?.text ?? "", terms)));
      mark(context, terms);
      return make("li", {}, make("a", { href }, ...typeset(name)), context);
    });
    const summary = found.length
      ? `Sections found: ${found.length}${found.length > items.length ? `, and these are the best ${items.length}` : ""}.`
      : "No section has all of these words.";
    const results = document.getElementById("search-results");
    results.replaceChildren(make("p", { className: "search-summary" }, summary), make("ul", { className: "search" }, ...items));
    MathJax.startup.promise.then(() => MathJax.typesetPromise([results]));
  }

  function land() {
    const query = new URLSearchParams(location.search).get("found");
    const target = query && document.getElementById(decodeURIComponent(location.hash.slice(1)));
    if (!target) return;
    document.getElementById("pst-search-dialog")?.close();
    target.closest("details")?.setAttribute("open", "");
    const passage = target.matches("section") ? target.querySelector("h1, h2, h3, h4") : target;
    mark(passage, termsOf(query));
    // Only once the formulas above it have taken their room.
    MathJax.startup.promise.then(() => passage.scrollIntoView({ block: "center", behavior: "instant" }));
  }

  addEventListener("hashchange", land);
  addEventListener("load", () => {
    const query = new URLSearchParams(location.search).get("q");
    if (query && document.querySelector(".bd-search-container")) {
      document.querySelectorAll("input[name=q]").forEach((input) => (input.value = query));
      performSearch(query);
    }
    land();
  });

  return { performSearch, sections: [] };
})();
