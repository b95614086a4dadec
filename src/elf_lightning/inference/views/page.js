const steps = JSON.parse(document.getElementById("steps").textContent);
const slider = document.getElementById("step");
const button = document.getElementById("play");
let timer = null;

function show() {
  document.querySelectorAll(".elf-card").forEach((card, i) => {
    const step = Math.min(slider.valueAsNumber, steps[i].length);
    const text = card.querySelector(".elf-text");
    text.style.minHeight = `${text.offsetHeight}px`; // a card that shrank would move those below it
    text.innerHTML = steps[i][step - 1]; // escaped when the page was written
    card.querySelector(".elf-status").textContent = `step ${step} of ${steps[i].length}`;
  });
}

function pause() {
  clearInterval(timer);
  timer = null;
  button.textContent = "Play";
}

function play() {
  if (slider.value === slider.max) slider.value = 1;
  show();
  button.textContent = "Pause";
  timer = setInterval(() => {
    slider.stepUp();
    show();
    if (slider.value === slider.max) pause();
  }, Number(button.dataset.milliseconds));
}

button.addEventListener("click", () => (timer === null ? play() : pause()));
slider.addEventListener("input", () => {
  pause();
  show();
});
