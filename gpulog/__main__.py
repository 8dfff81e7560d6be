from gpulog.cli import main

main()
