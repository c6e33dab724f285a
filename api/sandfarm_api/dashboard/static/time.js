// Records carry the farm's time, from which this computer's clock may differ.

let aheadMs = 0;

export const farmTime = {
  set(time) { aheadMs = Date.parse(time) - Date.now(); },
  now: () => Date.now() + aheadMs,
};
