// Moves a shipment's rows into their channel. Used by one thread, with the context current and no GIL.
#pragma once
#include "blocks.h"
#include "downloader.h"

struct WriterHasFailed {};

// Returns what is to be reported if a bad row has ended the array, and else nothing.
std::string ship(const Shipment& shipment, Downloader& downloader);
