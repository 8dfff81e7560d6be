# Follows a project's own makefile, and links its objects once more. GPULOG is this folder.
GPULOG_LINK = -Xlinker --version-script -Xlinker "$(GPULOG)/library.map"
GPULOG_LINK += -Xlinker --wrap=exit -Xlinker --wrap=signal

.PHONY: gpulog_library.so

gpulog_library.so: $(OBJS)
	rm -f $@
ifdef NVCC
	$(NVCC) $(NVCCFLAGS) -DGPULOG_CUDA -c gpulog_library.cpp -o gpulog_library.o
	$(NVCC) -shared -Xcompiler -fPIC $(OBJS) gpulog_library.o -o $@ $(LFLAGS) $(GPULOG_LINK) \
		-Xlinker --wrap=cudaMalloc -Xlinker --wrap=cudaFree -Xlinker --wrap=cudaDeviceSetLimit
else
	$(CXX) $(CXXFLAGS) -O1 gpulog_library.cpp -o gpulog_library.o
	$(CXX) -shared -pthread $(OBJS) gpulog_library.o -o $@ $(LFLAGS) $(GPULOG_LINK) -ldl
endif
	rm gpulog_library.o
