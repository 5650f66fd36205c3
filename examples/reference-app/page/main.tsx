import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { Desk } from "./chat.tsx";
import { SignIn } from "./sign-in.tsx";

createRoot(document.body).render(<StrictMode>{location.pathname === "/chat" ? <Desk /> : <SignIn />}</StrictMode>);
