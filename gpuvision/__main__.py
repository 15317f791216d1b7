from gpuvision.cli import main

main()
