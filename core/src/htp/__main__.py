from htp.cli import main

main()
