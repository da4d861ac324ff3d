const card = document.getElementById("card");

function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function show(event) {
  const token = event.target.closest("[data-card]");
  card.hidden = !token;
  if (!token) return;
  const [facts, ...rows] = JSON.parse(token.dataset.card);
  card.replaceChildren();
  for (const [name, percent, share, chosen] of rows) {
    const row = add(card, "div", chosen ? "row chosen" : "row");
    add(row, "span", "name", name);
    add(add(row, "span", "track"), "span", "bar").style.width = `${share * 100}%`;
    add(row, "span", "percent", percent);
  }
  add(card, "div", "facts", `${facts} · ${token.parentNode.dataset.source}`);
  const boxes = [...token.getClientRects()];
  const box = boxes.find((each) => each.bottom >= event.clientY) ?? boxes[0];
  const below = box.bottom + 6;
  const top = below + card.offsetHeight <= innerHeight ? below : box.top - card.offsetHeight - 6;
  card.style.top = `${Math.max(0, top)}px`;
  card.style.left = `${Math.max(0, Math.min(box.left, innerWidth - card.offsetWidth - 16))}px`;
}

document.addEventListener("pointerover", show);
document.addEventListener("scroll", () => (card.hidden = true));
