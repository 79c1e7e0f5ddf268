"""What every package uses: errors, settings, files, parallel work, the terminal and HTML."""
