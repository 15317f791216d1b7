// The browser's half of controls.Control. An ordinary widget holds a change back until Python has answered
// the last one, so a cell that was queued meanwhile would get a step of a drag. Here, a choice goes at once.

function render({ model, el }) {
  el.classList.add("gpuvision-control");
  el.innerHTML = '<label><span></span><input size="8"></label><output></output><div><input type="range"></div>';
  const [name, box, note, slider] = el.querySelectorAll("span, input, output");
  name.textContent = slider.ariaLabel = model.get("name");
  box.type = model.get("kind") === "checkbox" ? "checkbox" : "text";
  slider.parentNode.hidden = model.get("kind") !== "slider";
  let asked, isHeld, hasMoved, isTyping;
  const isWaiting = () => asked !== undefined && asked !== model.get("heard");

  function send(message) {
    asked = Math.random();
    hasMoved = false;
    model.send({ ...message, asked });
    show();
  }

  function show() {
    if (!isWaiting()) asked = undefined;
    if (hasMoved && !isWaiting()) return send({ stop: slider.valueAsNumber, is_step: true });
    el.classList.toggle("gpuvision-waiting", isWaiting());
    el.dataset.waiting = `Waiting for Python, which still has ${model.get("text")}`;
    note.textContent = model.get("note");
    slider.parentNode.style.backgroundImage = model.get("histogram");
    if (!isTyping && (isHeld || !isWaiting())) box.value = model.get("text");
    if (isHeld || isWaiting()) return;
    [slider.min, slider.max] = model.get("ends");
    slider.value = model.get("stop");
    box.checked = box.value === "True";
  }

  slider.oninput = () => {
    isHeld = hasMoved = true;
    show();
  };
  slider.onpointerup = slider.onpointercancel = slider.onkeyup = slider.onblur = () => {
    if (!isHeld) return;
    isHeld = false;
    send({ stop: slider.valueAsNumber });
  };
  box.oninput = () => (isTyping = true);
  box.onblur = () => (isTyping = false);
  box.onchange = () => {
    isTyping = false;
    send({ typed: box.type === "checkbox" ? box.checked : box.value });
  };
  box.onkeydown = (event) => void (event.key === "Enter" && box.onchange()); // JupyterLab keeps that key
  slider.onkeydown = (event) => void (event.key.startsWith("Arrow") && event.stopPropagation()); // and these
  for (const trait of ["text", "note", "histogram", "ends", "stop", "heard"]) model.on(`change:${trait}`, show);
  show();
}

export default { render };
