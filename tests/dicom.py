"""Small synthetic DICOM series."""

from pydicom import Dataset, FileMetaDataset, uid


def write_series(folder, pixels, number=1, tags=lambda z, t: {}, is_lost=lambda z, t: False):
    """One file for each slice z and volume t of `pixels`, whose axes are ([t,] z, row, column).

    Slices are axial, with their first pixel at (-10, -20, 5 z) in DICOM's left, posterior, superior.
    `tags` gives a file's further values by keyword.
    """
    folder.mkdir(exist_ok=True)
    series_uid = uid.generate_uid()
    for t, volume in enumerate(pixels.reshape(-1, *pixels.shape[-3:])):
        for z, plane in enumerate(volume):
            if is_lost(z, t):
                continue
            file = Dataset()
            file.file_meta = FileMetaDataset()
            file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
            file.update(
                {
                    "SOPClassUID": uid.MRImageStorage,
                    "SOPInstanceUID": uid.generate_uid(),
                    "StudyInstanceUID": "1.2.3",
                    "SeriesInstanceUID": series_uid,
                    "SeriesNumber": number,
                    "InstanceNumber": t * len(volume) + z + 1,
                    "Modality": "MR",
                    "PatientName": "Made^Up",
                    "ProtocolName": "diffusion_ADC",
                    "ImageOrientationPatient": [1, 0, 0, 0, 1, 0],
                    "ImagePositionPatient": [-10, -20, 5 * z],
                    "PixelSpacing": [2, 2],
                    "SliceThickness": 5,
                    "EchoTime": 100,
                    "RepetitionTime": 1500,
                }
            )
            file.update(tags(z, t))
            file.set_pixel_data(plane.astype("uint16"), "MONOCHROME2", 16)
            file.save_as(folder / f"{number}-{t}-{z}", enforce_file_format=True)
    return folder
