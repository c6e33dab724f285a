"""What a template's build does inside its sandbox. The worker runs `main` as root, with the tools' Python."""
