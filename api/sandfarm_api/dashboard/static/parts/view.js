// Preact, with templates in place of JSX. A string always becomes a text node, never markup.

import { h } from "preact";
import htm from "sandfarm/vendor/htm.mjs";
import { useLayoutEffect } from "sandfarm/vendor/hooks.mjs";

export { render } from "preact";
export { useEffect, useLayoutEffect, useRef, useState } from "sandfarm/vendor/hooks.mjs";
export const html = htm.bind(h);

export function useEvent(target, name, listener) {
  useLayoutEffect(() => {
    target.addEventListener(name, listener);
    return () => target.removeEventListener(name, listener);
  });
}
