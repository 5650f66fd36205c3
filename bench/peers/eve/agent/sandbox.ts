// No tool opens a sandbox. Naming one keeps the build from looking for Docker and preparing an image.
import { defineSandbox } from "eve/sandbox";
import { HostSandbox } from "eve/sandbox/host";

export const environment = HostSandbox.environment({ inheritEnv: false });
export default defineSandbox(() => environment.open());
