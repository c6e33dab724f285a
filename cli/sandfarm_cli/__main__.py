from sandfarm_cli.main import main

main()
