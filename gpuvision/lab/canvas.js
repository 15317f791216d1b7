// The browser's half of canvas.py. It paints the scene that Python sends, and reports what the mouse does.
// A place in the content is a pair of fractions: [0, 0] is its top left corner, and [1, 1] its bottom right.

const WHEEL_PER_DOUBLING = 200;
const CLICK_PIXELS = 4; // a press that moves less than this is a click
const MOST_OF_WINDOW = "max(45vh, 100vh - 420px)"; // so that the controls are in view with the picture

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const eachAxis = (action) => [0, 1].map(action);

function trace(pen, bytes, toScreen) {
  const points = new Float32Array(bytes.buffer.slice(bytes.byteOffset, bytes.byteOffset + bytes.byteLength));
  let isDown = false;
  pen.beginPath();
  for (let i = 0; i < points.length; i += 2) {
    const [x, y] = toScreen([points[i], points[i + 1]]);
    const isGap = !Number.isFinite(x + y);
    if (!isGap) pen[isDown ? "lineTo" : "moveTo"](x, y);
    isDown = !isGap;
  }
  pen.stroke();
}

function render({ model, el }) {
  const canvas = el.appendChild(document.createElement("canvas"));
  canvas.style.cssText = "position:absolute;transform-origin:0 0;cursor:crosshair;touch-action:pan-y";
  Object.assign(el.style, { position: "relative", overflow: "hidden" });
  el.dataset.waiting = "Waiting for Python, which has not taken this yet";
  let scene, bitmap, press, isDecoding, asked;

  function tell(name, value) {
    model.set(name, value);
    model.save_changes();
  }

  // Unlike `tell`, this is never held back, so it comes before any cell that is run later.
  function ask(name, value) {
    asked = Math.random();
    el.classList.add("gpuvision-waiting");
    model.send({ [name]: value, asked });
  }

  function placeOf(event) {
    const [zoom, ...centre] = model.get("viewport");
    const at = [event.offsetX, event.offsetY];
    return eachAxis((axis) => centre[axis] + (at[axis] - scene.middle[axis]) / scene.extent[axis] / zoom);
  }

  // Put a place of the content under the pointer, as nearly as the content's edges allow.
  function hold(place, event, zoom) {
    const at = [event.offsetX, event.offsetY];
    const centre = eachAxis((axis) => {
      const length = scene.extent[axis] * zoom;
      const half = Math.min(scene.room[axis] / length, 1) / 2;
      return clamp(place[axis] - (at[axis] - scene.middle[axis]) / length, half, 1 - half);
    });
    tell("viewport", [zoom, ...centre]);
  }

  // A picture follows the mouse at once, stretched, until Python has drawn it afresh.
  function toScreen(point) {
    const [zoom, ...centre] = bitmap ? model.get("viewport") : scene.viewport;
    const [oldZoom, ...oldCentre] = scene.viewport;
    return eachAxis((axis) => {
      const moved = (oldCentre[axis] - centre[axis]) * scene.extent[axis] * zoom;
      return scene.middle[axis] + ((point[axis] - scene.middle[axis]) * zoom) / oldZoom + moved;
    });
  }

  function paint() {
    if (!scene) return;
    const [width, height] = scene.size;
    const fit = Math.min(el.clientWidth / width, el.clientHeight / height); // 1, once Python knows the size
    const density = devicePixelRatio * fit;
    const [x, y] = [(el.clientWidth - width * fit) / 2, (el.clientHeight - height * fit) / 2];
    const transform = `translate(${x}px, ${y}px) scale(${fit})`;
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px`, transform });
    Object.assign(canvas, { width: Math.round(width * density), height: Math.round(height * density) });
    el.style.background = scene.background;
    const pen = canvas.getContext("2d");
    pen.scale(density, density);
    if (bitmap) {
      const [[left, top], [right, bottom]] = scene.corners.map(toScreen);
      pen.imageSmoothingEnabled = (right - left) * density < bitmap.width;
      pen.drawImage(bitmap, left, top, right - left, bottom - top);
    }
    pen.lineCap = pen.lineJoin = "round";
    for (const [colour, width, points] of scene.strokes) {
      Object.assign(pen, { strokeStyle: colour, lineWidth: width });
      trace(pen, points, toScreen);
    }
    pen.fillStyle = scene.ink;
    for (const [text, x, y, textAlign, weight] of scene.labels) {
      Object.assign(pen, { font: `${weight} 12px sans-serif`, textAlign, textBaseline: "middle" });
      pen.fillText(text, x, y);
    }
  }

  // Scenes that arrive while one is being decoded are skipped, but for the newest.
  async function load() {
    if (isDecoding) return;
    isDecoding = true;
    try {
      while (scene !== model.get("scene")) {
        const next = model.get("scene");
        const decoded = next.image && (await createImageBitmap(new Blob([next.image])));
        bitmap?.close();
        [scene, bitmap] = [next, decoded];
        paint();
      }
    } finally {
      isDecoding = false;
    }
  }

  canvas.onwheel = (event) => {
    const [zoom] = model.get("viewport");
    if (zoom === 1 && event.deltaY >= 0) return; // with nothing to zoom out of, the page scrolls
    event.preventDefault();
    hold(placeOf(event), event, clamp(zoom * 2 ** (-event.deltaY / WHEEL_PER_DOUBLING), 1, scene.deepest));
  };
  canvas.onmousedown = (event) => {
    event.preventDefault();
    event.stopPropagation(); // JupyterLab would take a shift-click to select cells
  };
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    const shape = event.shiftKey ? "box" : model.get("is_measuring") && "line"; // what a drag draws
    press = { place: placeOf(event), x: event.x, y: event.y, shape };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (press?.shape) tell(press.shape, [...press.place, ...placeOf(event)]);
    else if (press) hold(press.place, event, model.get("viewport")[0]);
    tell("pointer", placeOf(event));
  };
  canvas.onpointerup = (event) => {
    if (!press) return;
    const isClick = Math.hypot(event.x - press.x, event.y - press.y) < CLICK_PIXELS;
    if (press.shape) {
      tell(press.shape, isClick ? [] : [...press.place, ...placeOf(event)]);
      ask(press.shape, model.get(press.shape));
    } else if (isClick) ask("clicked", press.place);
  };
  canvas.onlostpointercapture = () => (press = undefined);
  canvas.onpointerleave = () => tell("pointer", []);
  canvas.ondblclick = () => tell("viewport", [1, 0.5, 0.5]);

  const resizes = new ResizeObserver(() => {
    if (!el.clientWidth) return; // scrolled out of the notebook's view
    const [least, share, most] = model.get("heights");
    const height = clamp(el.clientWidth * share, least, most);
    el.style.minHeight = `max(${least}px, min(${Math.round(height)}px, ${MOST_OF_WINDOW}))`;
    tell("size", [el.clientWidth, el.clientHeight]);
    paint();
  });
  resizes.observe(el);
  model.on("change:scene", load);
  model.on("change:viewport", paint);
  model.on("change:heard", () => model.get("heard") === asked && el.classList.remove("gpuvision-waiting"));
  load();
  return () => resizes.disconnect();
}

export default { render };
