// Moves a shipment's rows from their block into their channel, in the shipping thread.
#pragma once
#include "gpu/blocks.h"
#include "gpu/downloader.h"

// Ends a wait for room that would never end.
struct WriterHasFailed {};

// With the context current. Returns what is to be reported if a bad row has ended the array, and
// else nothing.
std::string ship(const Shipment& shipment, Downloader& downloader);
