from mmtlab.cli import main

main()
