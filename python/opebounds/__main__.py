from opebounds.cli import main

main()
