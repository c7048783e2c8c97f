// Shown only when the server asks for a token. Behind a single sign-on proxy it never does.

import { get, keepToken, signOut } from "../lib/api.js";
import { h, render } from "../lib/dom.js";
import { sentence } from "../lib/format.js";
import { app } from "../lib/state.js";
import { field } from "../widgets/dialog.js";
import { brand } from "../widgets/header.js";

async function onsubmit(event) {
  event.preventDefault();
  const form = event.target;
  const secret = form.token.value.trim();
  try {
    if (!/^[!-~]+$/.test(secret)) throw new Error("that is not a token; it has spaces or unusual characters");
    keepToken(secret, form.lasting.checked);
    await get("/whoami");
    await app.refresh();
  } catch (error) {
    signOut();
    form.querySelector("[role=alert]").textContent = sentence(error.message);
  }
}

export function signIn(root) {
  const hint = "An admin can make one for you. A new server writes its first to the file “token” in its data folder.";
  document.title = "Sign in · Harrow";
  render(
    root,
    h(
      "form.sign-in.card",
      { onsubmit },
      brand(),
      field("Token", "token", "", { type: "password", required: true, autocomplete: "current-password", hint }),
      field("Stay signed in on this computer", "lasting", false),
      h("p.refusal", { role: "alert" }),
      h("button.primary", "Sign in"),
    ),
  );
  root.querySelector("input").focus();
}
