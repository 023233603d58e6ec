from meslab.cli.main import main

main()
