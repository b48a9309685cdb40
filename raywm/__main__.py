from raywm.cli import main

main()
